"""Layers, losses and initialisers, against their formulas in NumPy."""

import math

import mlx_like.core as mx
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import mlx_like.nn as nn


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def check(result, expected, tolerance=2e-5):
    assert result.shape == np.shape(expected)
    np.testing.assert_allclose(np.array(result), expected, rtol=tolerance, atol=tolerance)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


def linear(layer, x):
    return x @ np.array(layer.weight).T + np.array(layer.get("bias", 0))


FORMULAS = {
    "Identity()": lambda x: x,
    "Sigmoid()": sigmoid,
    "Tanh()": np.tanh,
    "ReLU()": lambda x: x.clip(0),
    "ReLU2()": lambda x: x.clip(0) ** 2,
    "ReLU6()": lambda x: x.clip(0, 6),
    "LeakyReLU(0.2)": lambda x: np.where(x > 0, x, 0.2 * x),
    "PReLU(6)": lambda x: np.where(x > 0, x, 0.25 * x),
    "ELU(2)": lambda x: elu(x, 2),
    "CELU(2)": lambda x: 2 * elu(x / 2, 1),
    "SELU()": lambda x: 1.0507 * elu(x, 1.67326),
    "SiLU()": lambda x: x * sigmoid(x),
    "GELU()": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)),
    "GELU('tanh')": lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "GELU('fast')": lambda x: x * sigmoid(1.702 * x),
    "GLU()": lambda x: x[..., :3] * sigmoid(x[..., 3:]),
    "Softplus()": lambda x: np.log1p(np.exp(x)),
    "LogSigmoid()": lambda x: np.log(sigmoid(x)),
    "Mish()": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "Softsign()": lambda x: x / (1 + abs(x)),
    "Softshrink(1)": lambda x: x - x.clip(-1, 1),
    "HardShrink(1)": lambda x: x * (abs(x) > 1),
    "HardTanh()": lambda x: x.clip(-1, 1),
    "Hardswish()": lambda x: x * (x + 3).clip(0, 6) / 6,
    "Step(1)": lambda x: x >= 1,
    "Softmax()": softmax,
    "Softmin()": lambda x: softmax(-x),
    "LogSoftmax()": lambda x: np.log(softmax(x)),
    "LayerNorm(6)": lambda x: standardised(x, -1),
    "RMSNorm(6)": lambda x: x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5),
    "InstanceNorm(6, affine=True)": lambda x: standardised(x, 1),
    "BatchNorm(6)": lambda x: standardised(x, (0, 1)),
    "GroupNorm(2, 6)": lambda x: standardised(x.reshape(2, -1, 2), 1).reshape(x.shape),
    "GroupNorm(2, 6, pytorch_compatible=True)": lambda x: np.concatenate(
        [standardised(half, (1, 2)) for half in np.split(x, 2, -1)], -1
    ),
    "MaxPool1d(2)": lambda x: x[:, :4].reshape(2, 2, 2, 6).max(2),
    "AvgPool1d(3, 1)": lambda x: sliding_window_view(x, 3, 1).mean(-1),
    "Upsample(2)": lambda x: x.repeat(2, 1),
    "Upsample(1.5)": lambda x: x[:, [0, 1, 1, 2, 3, 3, 4]],
    "Upsample(2, 'linear')": lambda x: np.apply_along_axis(
        lambda row: np.interp(np.arange(10) / 2 - 0.25, range(5), row), 1, x
    ),
    "Upsample(2, 'linear', align_corners=True)": lambda x: np.apply_along_axis(
        lambda row: np.interp(np.linspace(0, 4, 10), range(5), row), 1, x
    ),
}


@pytest.mark.parametrize("layer", FORMULAS)
def test_a_layer_follows_its_formula(device, layer):
    x = 3 * normal(2, 5, 6)
    check(eval(layer, vars(nn).copy())(mx.array(x)), FORMULAS[layer](x.astype(np.float64)))


@pytest.mark.parametrize("name", ["elu", "celu", "selu", "gelu_approx", "silu", "softplus", "mish"])
def test_an_activation_has_a_finite_gradient_far_from_zero(device, name):
    gradient = mx.grad(lambda x: getattr(nn, name)(x).sum())(mx.array([-200.0, 200.0]))
    check(gradient, [0, 1.0507 if name == "selu" else 1])


def test_products_and_tables_use_their_weights(device):
    x, y = normal(4, 3), normal(4, 2, seed=1)
    dense, pair, table = nn.Linear(3, 5), nn.Bilinear(3, 2, 5), nn.Embedding(7, 3)
    check(dense(mx.array(x)), linear(dense, x))
    expected = np.einsum("bi,oji,bj->bo", x, np.array(pair.weight), y) + np.array(pair.bias)
    check(pair(mx.array(x), mx.array(y)), expected)
    check(table(mx.array([[6, 0]])), np.array(table.weight)[None, [6, 0]])
    check(table.as_linear(mx.array(x)), linear(table, x))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions_slide_their_weights(device, rank):
    x, axes = normal(2, *[4] * rank, 3), tuple(range(1, rank + 1))
    layer = getattr(nn, f"Conv{rank}d")(3, 5, 2, stride=2)
    layer.bias = mx.ones(5)
    windows = sliding_window_view(x, (2,) * rank, axes)[:, *[slice(None, None, 2)] * rank]
    weight = np.moveaxis(np.array(layer.weight), -1, 1)
    y = np.tensordot(windows, weight, (range(-rank - 1, 0), range(1, rank + 2)))
    check(layer(mx.array(x)), y + 1)

    transposed = getattr(nn, f"ConvTranspose{rank}d")(5, 3, 2, stride=2)
    transposed.weight = layer.weight.swapaxes(0, -1)
    check((transposed(mx.array(y)) * mx.array(x)).sum(), (y * y).sum(), 1e-4)


def test_padding_never_wins_a_maximum(device):
    x = -1 - abs(normal(2, 5, 6, 3))
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-np.inf)
    expected = sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2].max((-1, -2))
    check(nn.MaxPool2d(3, 2, 1)(mx.array(x)), expected)


def test_cubic_and_antialiased_resizing_keep_a_ramp(device):
    ramp = mx.arange(16.0).reshape(1, 16, 1)
    for mode in ("linear", "cubic"):
        check(nn.Upsample(0.5, mode, antialias=True)(ramp)[0, 2:6, 0], [4.5, 6.5, 8.5, 10.5])
    check(nn.Upsample(0.5, "cubic")(ramp)[0, 1:3, 0], [2.5, 4.5])


def test_batch_norm_evaluates_with_the_statistics_that_it_tracked(device):
    x, layer = normal(8, 3), nn.BatchNorm(3, momentum=0.5)
    nn.value_and_grad(layer, lambda: layer(mx.array(x)).sum())()
    mean, variance = x.mean(0) / 2, (1 + x.var(0, ddof=1)) / 2
    check(layer.eval()(mx.array(x)), (x - mean) / np.sqrt(variance + 1e-5))
    assert list(nn.Sequential(layer).unfreeze().layers[0].trainable_parameters()) == [
        "weight",
        "bias",
    ]


def test_half_precision_statistics_do_not_overflow(device):
    x = mx.array([[-1000.0], [1000.0]], mx.float16)
    y = nn.BatchNorm(1, affine=False)(x)
    assert (y.dtype, y.tolist()) == (mx.float16, [[-1], [1]])


def test_dropout_keeps_the_mean_and_only_acts_in_training(device):
    mx.random.seed(0)
    x = mx.ones((40, 2, 2, 50))
    for layer in (nn.Dropout(0.75), nn.Dropout2d(0.75), nn.Dropout3d(0.75)):
        y = np.array(layer(x))
        assert set(y.ravel()) == {0, 4}
        assert (y == y[:, :1, :1]).all() != isinstance(layer, nn.Dropout)
        assert layer.eval()(x) is x
    assert abs(nn.Dropout(0.75)(x).mean().item() - 1) < 0.1


def test_positions_are_encoded(device):
    x = normal(1, 3, 4)
    angles = (2 + np.arange(3))[:, None] / np.array([1, 100])
    turned = (x[..., :2] + 1j * x[..., 2:]) * np.exp(1j * angles)
    check(nn.RoPE(4)(mx.array(x), offset=2), np.concatenate([turned.real, turned.imag], -1))
    check(nn.RoPE(4, partial_rotary_factor=0.5)(mx.array(x))[..., 1::2], x[..., 1::2])
    waves = nn.SinusoidalPositionalEncoding(4, min_freq=0.01, scale=1)(mx.arange(2, 5))
    check(waves, np.concatenate([np.sin(angles), np.cos(angles)], -1))
    slopes = 2.0 ** -np.array([4, 8, 2])
    check(nn.ALiBi()(mx.zeros((1, 3, 1, 3)), offset=2)[0, :, 0], -np.outer(slopes, [2, 1, 0]))


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_recurrent_layer_follows_its_formula(device, kind):
    layer, x = kind(3, 4), normal(2, 3, 3)
    w = {name: np.array(value) for name, value in layer.parameters().items()}
    h = c = np.zeros((2, 4))
    for step in x.swapaxes(0, 1):
        if kind is nn.RNN:
            h = np.tanh(step @ w["Wxh"].T + h @ w["Whh"].T + w["bias"])
        elif kind is nn.GRU:
            r, z, n = np.split(step @ w["Wx"].T + w["b"], 3, -1)
            hr, hz, hn = np.split(h @ w["Wh"].T, 3, -1)
            n = np.tanh(n + sigmoid(r + hr) * (hn + w["bhn"]))
            h = n + sigmoid(z + hz) * (h - n)
        else:
            i, f, g, o = np.split(step @ w["Wx"].T + h @ w["Wh"].T + w["bias"], 4, -1)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
    states = layer(mx.array(x))
    check((states[0] if kind is nn.LSTM else states)[:, -1], h)


def attention(layer, x, memory, mask=0):
    q, k, v = (
        linear(layer[f"{name}_proj"], source).reshape(-1, 2, 2).swapaxes(0, 1)
        for name, source in [("query", x), ("key", memory), ("value", memory)]
    )
    return linear(layer.out_proj, np.hstack(softmax(q @ k.swapaxes(1, 2) / 2**0.5 + mask) @ v))


@pytest.mark.parametrize("norm_first", [True, False])
def test_a_transformer_follows_its_formula(device, norm_first):
    def residual(x, branch):
        return x + branch(standardised(x, -1)) if norm_first else standardised(x + branch(x), -1)

    def finished(block, x):
        x = residual(x, lambda y: linear(block.linear2, linear(block.linear1, y).clip(0)))
        return standardised(x, -1)

    model = nn.Transformer(4, 2, 1, 1, norm_first=norm_first)
    encoder, decoder = model.encoder.layers[0], model.decoder.layers[0]
    source, target = normal(5, 4), normal(3, 4, seed=1)
    causal = np.triu(np.full((3, 3), -np.inf), 1)
    memory = finished(encoder, residual(source, lambda y: attention(encoder.attention, y, y)))
    x = residual(target, lambda y: attention(decoder.self_attention, y, y, causal))
    x = residual(x, lambda y: attention(decoder.cross_attention, y, memory))
    for mask in ("causal", nn.MultiHeadAttention.create_additive_causal_mask(3)):
        result = model(mx.array(source)[None], mx.array(target)[None], None, mask, None)
        check(result[0], finished(decoder, x), 2e-4)


@pytest.mark.parametrize(("mode", "tolerance"), [("affine", 0.01), ("mxfp8", 0.1)])
def test_a_quantized_model_stays_close_to_its_original(device, mode, tolerance):
    mx.random.seed(0)
    model = nn.Sequential(nn.Embedding(5, 64), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3))
    expected = np.array(model(mx.arange(5)))
    nn.quantize(
        model,
        bits=8,
        mode=mode,
        class_predicate=lambda path, m: hasattr(m, "to_quantized") and path != "layers.3",
    )
    kinds = [nn.QuantizedEmbedding, nn.QuantizedLinear, nn.ReLU, nn.Linear]
    assert [type(layer) for layer in model.layers] == kinds
    assert list(model.layers[1].trainable_parameters()) == ["bias"]
    check(model(mx.arange(5)), expected, tolerance)


def test_a_layer_with_a_quantized_input_is_packed_while_it_does_not_train():
    layer = nn.QQLinear(64, 2).eval()
    assert layer.weight.dtype == mx.uint32
    assert layer.train().weight.shape == (2, 64)


A, B, C = (normal(3, 4, seed=seed) for seed in range(3))
CLASSES = np.array([3, 0, 1])
LOG_P = np.log(softmax(A))
ERROR = abs(A - B)
LOSSES = {
    "cross_entropy(A, CLASSES)": -LOG_P[range(3), CLASSES],
    "cross_entropy(A.T, CLASSES, B[:, 0], axis=0)": -LOG_P[range(3), CLASSES] * B[:, 0],
    "cross_entropy(A, CLASSES, label_smoothing=0.2, reduction='sum')": -np.sum(
        LOG_P * (0.8 * np.eye(4)[CLASSES] + 0.05)
    ),
    "cross_entropy(A, mx.softmax(B, -1))": -(LOG_P * softmax(B)).sum(-1),
    "binary_cross_entropy(A, B > 0)": -np.log(sigmoid(A * np.sign(B))).mean(),
    "binary_cross_entropy(mx.array([0, 0.5]), mx.ones(2), with_logits=False)": 50 + np.log(2) / 2,
    "nll_loss(A, CLASSES)": -A[range(3), CLASSES],
    "gaussian_nll_loss(A, B, C.exp(), True)": np.mean(C + ERROR**2 / np.exp(C) + np.log(2 * np.pi))
    / 2,
    "kl_div_loss(A, B)": (np.exp(B) * (B - A)).sum(-1),
    "l1_loss(A, B)": ERROR.mean(),
    "mse_loss(A, B)": (ERROR**2).mean(),
    "smooth_l1_loss(A, B, 0.5)": np.where(ERROR < 0.5, ERROR**2, ERROR - 0.25).mean(),
    "huber_loss(A, B)": np.where(ERROR < 1, ERROR**2 / 2, ERROR - 0.5),
    "log_cosh_loss(A, B)": np.log(np.cosh(ERROR)),
    "hinge_loss(A, mx.sign(B))": (1 - A * np.sign(B)).clip(0),
    "margin_ranking_loss(A, B, mx.sign(C), 0.3)": (0.3 - np.sign(C) * (A - B)).clip(0),
    "triplet_loss(A, B, C, p=3)": np.maximum(
        np.linalg.norm(A - B, 3, -1) - np.linalg.norm(A - C, 3, -1) + 1, 0
    ),
    "cosine_similarity_loss(A, B)": (A * B).sum(1) / np.sqrt((A * A).sum(1) * (B * B).sum(1)),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_follows_its_formula(device, loss):
    arrays = {name: mx.array(globals()[name]) for name in ("A", "B", "C", "CLASSES")}
    check(eval(loss, {**vars(nn.losses), **arrays}), LOSSES[loss])


def test_cross_entropy_of_half_logits_is_rounded_once(device):
    loss = nn.losses.cross_entropy(mx.full((1, 2), 512, mx.bfloat16), mx.array([0]))
    assert loss.dtype == mx.bfloat16
    assert loss.item() == pytest.approx(math.log(2), abs=0.004)


@pytest.mark.parametrize(
    ("name", "variance"),
    [
        ("glorot_normal", 2 / 900),
        ("glorot_uniform", 2 / 900),
        ("he_normal", 1 / 300),
        ("he_uniform", 1 / 300),
        ("normal", 1),
        ("uniform", 1 / 12),
    ],
)
def test_an_initialiser_has_its_variance(device, name, variance):
    mx.random.seed(0)
    drawn = getattr(nn.init, name)()(mx.zeros((200, 3, 100)))
    assert drawn.var().item() == pytest.approx(variance, rel=0.03)


def test_structured_initialisers_have_their_structure(device):
    check(nn.init.constant(2)(mx.zeros(3)), [2, 2, 2])
    check(nn.init.identity()(mx.zeros((3, 3))), np.eye(3))
    assert (nn.init.sparse(0.3)(mx.zeros((4, 5))) == 0).sum(1).tolist() == [2] * 4


def test_an_orthogonal_initialiser_gives_orthogonal_rows(device):
    q = nn.init.orthogonal(2)(mx.zeros((3, 5)))
    check(q @ q.T, 4 * np.eye(3))


@pytest.mark.parametrize(
    "source",
    [
        "Dropout(1)",
        "GELU('slow')",
        "GroupNorm(3, 4)",
        "LayerNorm(4, eps=0)",
        "Conv2d(3, 4, 1, groups=2)",
        "MaxPool2d((1, 2, 3))",
        "MaxPool1d(5)(mx.ones((1, 4, 1)))",
        "BatchNorm(2)(mx.ones((1, 2)))",
        "MultiHeadAttention(5, 2)",
        "Upsample((2, 2))(mx.ones((1, 2, 1)))",
        "losses.mse_loss(mx.ones((2, 1)), mx.ones(2))",
        "losses.cross_entropy(mx.ones((2, 3)), mx.array([0]))",
        "losses.l1_loss(mx.ones(2), mx.ones(2), 'max')",
        "init.he_normal()(mx.ones(2))",
    ],
)
def test_a_mistake_is_refused_by_name(source):
    name = source.partition("(")[0].rpartition(".")[2]
    with pytest.raises(ValueError, match=rf"^\[{name}\]"):
        eval(source, {**vars(nn), "mx": mx})
