"""Known values where a plain formula cancels, overflows or multiplies zero by infinity."""

import math
import operator

import mlx_like.core as mx
import numpy as np
import pytest

import mlx_like.array_api as xp
import mlx_like.nn as nn
import mlx_like.optimizers as optim
from mlx_like.utils import tree_flatten

pytestmark = pytest.mark.usefixtures("device")
INF = math.inf
f16, bf16 = mx.float16, mx.bfloat16


def near(value, rel=1e-2):
    return pytest.approx(value, rel=rel, abs=0)


def slope(function, x):
    return mx.grad(lambda x: function(x).sum())(mx.array(x)).tolist()


def test_a_log_probability_does_not_depend_on_the_size_of_the_logits():
    assert nn.log_softmax(mx.array([20, 17, 10], bf16))[0].item() == near(-0.0486)
    assert nn.log_softmax(mx.array([1e8, 1e8])).tolist() == near([-math.log(2)] * 2, 1e-6)
    for offset in (0, 1e6):
        loss = nn.losses.cross_entropy(mx.array([[2.0, -1.0]]) + offset, mx.array([0]))
        assert loss.item() == near(math.log1p(math.exp(-3)), 1e-5)


@pytest.mark.parametrize("loss", [nn.losses.cross_entropy, mx.fast.cross_entropy])
def test_a_likely_class_keeps_its_gradient_in_a_half(loss):
    share = 1 / (1 + math.exp(8))
    assert slope(lambda x: loss(x, mx.array(0)), mx.array([8, 0], bf16)) == near([-share, share])


def test_tails_keep_their_digits():
    assert nn.gelu(mx.array(-8.0)).item() == near(-4 * math.erfc(8 / math.sqrt(2)), 1e-5)
    assert slope(mx.sigmoid, 60.0) == near(math.exp(-60), 1e-5)
    assert slope(mx.tanh, [-30.0, 30.0]) == near([math.cosh(30) ** -2] * 2, 1e-5)
    assert slope(nn.softsign, 1e10) == near(1e-20, 1e-5)
    assert slope(mx.arcsinh, -1e30) == near(1e-30, 1e-5)
    assert nn.losses.log_cosh_loss(mx.array(1e-10), mx.array(0.0)).item() == near(5e-21, 1e-5)
    loss = nn.losses.binary_cross_entropy(mx.array(60.0), mx.array(1.0))
    assert loss.item() == near(math.exp(-60), 1e-5)


def test_higher_derivatives_of_tanh_are_right_at_zero():
    assert mx.grad(mx.grad(mx.grad(mx.tanh)))(mx.array(0.0)).item() == near(-2, 1e-6)


def test_only_the_result_must_fit_in_a_half():
    _, (gradient,) = mx.vjp(nn.gelu_approx, [mx.array(64, f16)], [mx.array(1024, f16)])
    assert gradient.item() == 1024
    twelves = mx.full((1, 512), 12, f16)
    assert nn.losses.cosine_similarity_loss(twelves, twelves).item() == 1
    errors = mx.zeros(100, f16).at[0].add(1000)
    assert nn.losses.mse_loss(errors, mx.zeros_like(errors)).item() == 10000
    a, b = mx.array([300, 400], f16), mx.array([300, 401], f16)
    assert mx.linalg.cross(a, b).tolist() == [0, 0, 300]
    assert mx.array([60000], f16).at[mx.array([0, 0])].divide(a).item() == 0.5
    assert xp.linalg.vector_norm(a).item() == 500
    assert xp.std(16 * a).item() == 800


@pytest.mark.parametrize(("size", "dtype"), [(60000, f16), (1e30, bf16), (1e30, mx.float32)])
def test_huge_gradients_are_clipped_to_the_norm(size, dtype):
    (clipped,), norm = optim.clip_grad_norm([mx.full((1_000_000,), size, dtype)], 1)
    assert norm.item() == near(1000 * size)
    assert mx.linalg.norm(clipped).item() == near(1)


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_a_root_of_squares_has_the_range_of_its_dtype(size):
    x = mx.array([3.0, -4.0]) * size
    assert mx.linalg.norm(x).item() == near(5 * size, 1e-6)
    assert mx.std(x).item() == near(3.5 * size, 1e-6)
    assert slope(mx.linalg.norm, x) == near([0.6, -0.8], 1e-6)


def test_a_mean_keeps_tiny_and_infinite_terms():
    assert mx.full(1 << 20, 2.0**-126, bf16).mean().item() == 2.0**-126
    assert mx.array([INF + 0j, 1, 2]).mean().item().real == INF


class TestAScalarOutOfRange:
    def test_it_is_not_rounded_first(self):
        x = mx.array([4096], f16)
        for y in (x / 131072, mx.divide(x, 131072.0), x.at[mx.array([0])].divide(131072)):
            assert (y.dtype, y.item()) == (f16, 0.03125)
        assert (x * 1e-8).item() == np.float16(4096e-8)
        assert (100_000 - 15 * x).item() == 38560
        assert (0 * x * -1e9).item() == 0
        assert slope(lambda x: x / 131072, x) == [2**-17]

    @pytest.mark.parametrize("dtype", [bf16, mx.float32], ids=str)
    def test_nor_is_one_beyond_float32(self, dtype):
        x = mx.array(2.0**100, dtype)
        assert [(x / 2**200).item(), (x * 2.0**-200).item()] == [2.0**-100] * 2
        assert (x / 2**200).dtype == dtype

    def test_it_compares_as_neither_zero_nor_infinity(self):
        x = mx.array([0, 1e-5, INF], f16)
        assert (x < 1e-10).tolist() == [True, False, False]
        assert (x > 1e10).tolist() == [False, False, True]
        assert (x == 1e-5).tolist() == [False, True, False]

    @pytest.mark.parametrize("op", [operator.add, operator.mul, operator.truediv])
    @pytest.mark.parametrize("scalar", [0.1, 6.2e-5, 2049, 65519])
    def test_one_in_range_takes_the_arrays_dtype(self, op, scalar):
        x = mx.linspace(0.01, 0.99, 99).astype(f16)
        assert op(x, scalar).tolist() == op(x, mx.array(scalar, f16)).tolist()


class TestAnOptimizerOfHalves:
    def test_a_small_gradient_gives_a_finite_step(self):
        gradients, weights = {"w": mx.array([0, 1e-3], f16)}, {"w": mx.ones(2, f16)}
        new = optim.Adam(0.125, bias_correction=True).apply_gradients(gradients, weights)["w"]
        assert (new.dtype, new.tolist()) == (f16, [1, 0.875])

    @pytest.mark.parametrize(("dtype", "first"), [(bf16, 0.9), (bf16, 0.999), (f16, 0.9)])
    def test_its_averages_decay(self, dtype, first):
        optimizer, weights = optim.Adam(1e-3, [first, 0.999]), {"w": mx.ones(1, dtype)}
        optimizer.apply_gradients(weights, weights)
        for _ in range(700):
            optimizer.apply_gradients({"w": mx.zeros(1, dtype)}, weights)
            mx.eval(optimizer.state)
        assert optimizer.state["w"]["v"].item() == near(1e-3 * 0.999**700)
        assert optimizer.state["w"]["m"].item() == near((1 - first) * first**700, 0.2)

    @pytest.mark.parametrize("dtype", [f16, bf16], ids=str)
    def test_its_update_is_one_kernel(self, counted, dtype):
        optimizer, weights = optim.AdamW(1e-3), {"w": mx.ones(1024, dtype)}
        for _ in range(2):
            mx.eval(weights, optimizer.state)
            weights = optimizer.apply_gradients(weights, weights)
        mx.eval(optimizer.step)
        # The other computes the share of a weight that the decay keeps.
        assert counted(weights, optimizer.state)["kernels"] <= 2

    def test_muon_takes_a_step_of_any_gradient(self):
        weights = {"w": mx.zeros((4, 4), f16)}
        new = optim.Muon(1.0).apply_gradients({"w": 60000 * mx.eye(4, dtype=f16)}, weights)["w"]
        assert new.diagonal().tolist() == pytest.approx([-1] * 4, abs=0.35)

    def test_adafactor_bears_rows_and_columns_with_no_gradient(self):
        gradients, weights = {"w": mx.array([[0, 0], [0, 1e9]], bf16)}, {"w": mx.ones((2, 2), bf16)}
        optimizer = optim.Adafactor()
        results = [optimizer.apply_gradients(gradients, weights), optimizer.state]
        assert all(mx.isfinite(x).all() for _, x in tree_flatten(results))


def test_what_has_no_weight_has_no_slope():
    assert slope(lambda x: mx.logaddexp(x, x), -INF) == 0
    assert slope(lambda x: mx.logaddexp(x, x), INF) == 1
    assert slope(lambda x: x**0, [0, 1e-40, INF]) == [0, 0, 0]
    assert slope(mx.logsumexp, [-INF, -INF]) == [0, 0]
    assert mx.logsumexp(mx.array([-INF, -INF])).item() == -INF
    assert slope(mx.std, [2.0, 2.0]) == slope(lambda x: mx.linalg.norm(x, 3), [0.0, 0.0]) == [0, 0]


def test_an_impossible_class_with_no_weight_adds_no_loss():
    logits, shares = mx.array([-INF, 0, 0]), mx.array([0, 0.5, 0.5])
    assert nn.losses.cross_entropy(logits, shares).item() == near(math.log(2), 1e-6)
    assert slope(lambda x: nn.losses.cross_entropy(x, shares), logits) == [0, 0, 0]
    assert nn.losses.cross_entropy(logits, mx.array(0), weights=mx.array(0.0)).item() == 0
    assert nn.losses.kl_div_loss(shares.log(), shares.log()).item() == 0


@pytest.mark.parametrize("name", ["silu", "gelu", "gelu_approx", "gelu_fast_approx", "mish"])
def test_a_gated_activation_has_its_limits_and_passes_nan_on(name):
    function, x = getattr(nn, name), mx.array([-INF, -3e38, 3e38, INF, math.nan])
    np.testing.assert_array_equal(function(x), [0, 0, x[2].item(), INF, math.nan])
    np.testing.assert_array_equal(slope(lambda x: 8 * function(x), x), [0, 0, 8, 8, math.nan])


@pytest.mark.parametrize("start", [-9.0, 2.0])
@pytest.mark.parametrize(("name", "sign"), [("maximum", 1), ("minimum", -1)])
def test_equal_extremes_of_a_scatter_share_the_derivative(name, sign, start):
    def extreme(x, target):
        return getattr(target.at[mx.array([0, 0, 0])], name)(mx.broadcast_to(x, (3,))).sum()

    primals = [mx.array(2.0 * sign), mx.array([start * sign])]
    shares = [0.75, 0.25] if start == 2 else [1, 0]
    assert [g.item() for g in mx.grad(extreme, (0, 1))(*primals)] == shares
    assert mx.jvp(extreme, primals, [mx.array(1.0), mx.zeros(1)])[1][0].item() == shares[0]


def test_prelu_has_one_of_its_two_slopes_at_zero():
    assert slope(lambda x: nn.prelu(x, mx.array(0.25)), 0.0) == 0.25


@pytest.mark.parametrize("scale", [1.5, 0.7, 2.3])
def test_upsample_samples_at_the_centres_of_its_outputs(scale):
    resized = nn.Upsample(scale, "linear")(mx.arange(5.0).reshape(1, 5, 1))
    centres = (np.arange(int(5 * scale)) + 0.5) / scale - 0.5
    np.testing.assert_allclose(resized.flatten(), centres.clip(0, 4), atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "large"), [(bf16, 2.0**127), (mx.float32, 2.0**127), (mx.float64, 2.0**1023)]
)
@pytest.mark.parametrize("count", [3, 5000])
def test_a_variance_fits_although_its_sum_of_squares_does_not(dtype, large, count):
    root = math.sqrt(large / 2)
    deviations = mx.broadcast_to(mx.array([[root], [-root]], dtype), (2, count))
    assert mx.var(deviations).item() == large / 2
    assert mx.grad(mx.var)(deviations)[0, 0].item() == near(root / count)


# The exponents of each dtype's largest power of two, and of its smallest normal one.
ENDS = {bf16: (127, -126), mx.float32: (127, -126), mx.float64: (1023, -1022)}


@pytest.mark.parametrize("dtype", ENDS, ids=str)
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_variance_reaches_both_ends_of_its_dtype(dtype, axis):
    top, bottom = ENDS[dtype]
    digits = 1 + mx.finfo(dtype).eps
    for value in (digits * 2.0**top, digits * 2.0**bottom):
        x = mx.full((2, 2), mx.array(value, dtype))
        assert not mx.var(x, axis).any()
    signs = mx.array((-1.0) ** np.add.outer(range(256), range(256)), dtype)
    small = mx.array(1 + 2**-7, dtype) * 2.0 ** (bottom // 2)
    assert (mx.var(signs * small, axis) == small * small).all()


@pytest.mark.parametrize("dtype", ENDS, ids=str)
@pytest.mark.parametrize("count", [4, 4100, 1 << 17])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_mean_reaches_both_ends_of_its_dtype(dtype, count, axis):
    info = mx.finfo(dtype)
    top = 2.0 ** ENDS[dtype][0]
    means = mx.array([top, -top, 3, info.smallest_normal, info.smallest_normal * info.eps], dtype)
    x = mx.contiguous(mx.moveaxis(mx.broadcast_to(means, (count, 5)), 0, axis))
    mx.eval(x)
    assert mx.array_equal(x.mean(axis), means)
    assert mx.array_equal(mx.vmap(mx.mean, 1 - axis)(x), means)
    (value,), (tangent,) = mx.jvp(lambda x: x.mean(axis), [x], [x])
    assert mx.array_equal(value, means)
    assert mx.array_equal(tangent, means)


def test_a_mean_of_vast_terms_has_the_sign_of_an_infinite_one():
    assert mx.array([3e38, 3e38, 3e38, -INF]).mean().item() == -INF
    assert mx.array([3e38 + 3e38j] * 4).mean().item() == near(3e38 + 3e38j)


@pytest.mark.parametrize("dtype", ENDS, ids=str)
@pytest.mark.parametrize("width", [4, 4096, 4100, 1 << 17])
@pytest.mark.parametrize("name", ["LayerNorm", "InstanceNorm"])
def test_a_centred_norm_of_vast_rows_ignores_their_scale(dtype, width, name):
    row = np.tile([1.5, -1.5, 1.5, 1], width // 4)
    scales = np.exp2(np.linspace(30, ENDS[dtype][0], 12).round())
    x = mx.array(np.outer(scales, row), dtype)
    if name == "LayerNorm":
        result = nn.LayerNorm(width, affine=False)(x)
    else:
        result = nn.InstanceNorm(1)(x[..., None])[..., 0]
    expected = np.tile((row - row.mean()) / row.std(), (12, 1))
    np.testing.assert_allclose(result.astype(mx.float64), expected, 8 * mx.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ENDS, ids=str)
@pytest.mark.parametrize("width", [4, 4096, 4100])
def test_a_norm_without_eps_or_of_vast_rows_ignores_their_scale(dtype, width):
    top, bottom = ENDS[dtype]
    row = np.tile([1.5, -1.5, 1.5, 1], width // 4)
    expected = row / np.sqrt(np.mean(row**2))
    for eps, exponents in ((1e-5, range(30, top + 1)), (0, range(bottom, top + 1))):
        scales = np.exp2(np.linspace(exponents[0], exponents[-1], 40).round())
        result = mx.fast.rms_norm(mx.array(np.outer(scales, row), dtype), None, eps).astype(
            mx.float64
        )
        np.testing.assert_allclose(result, np.tile(expected, (40, 1)), 8 * mx.finfo(dtype).eps)


def test_a_float64_norm_takes_an_eps_that_float32_cannot_hold():
    x = mx.array([1e-200, -1e-200], mx.float64)
    for result in (mx.fast.rms_norm(x, None, 1e-50), mx.fast.layer_norm(x, None, None, 1e-50)):
        np.testing.assert_allclose(result, [1e-175, -1e-175], 1e-14)


def test_a_product_takes_the_norm_of_a_vast_row():
    x, w = mx.random.normal((2, 256), bf16), mx.random.normal((64, 256), bf16)
    mx.eval(vast := x * mx.array([[2.0**20], [2.0**120]], bf16), w)
    assert mx.array_equal(*(mx.fast.rms_norm(a, None, 1e-30) @ w.T for a in (vast, x)))


@pytest.mark.parametrize("dtype", [f16, bf16, mx.float32], ids=str)
@pytest.mark.parametrize("length", [2, 200])
@pytest.mark.parametrize("mask", [None, "causal", "array"])
@pytest.mark.parametrize("sign", [1, -1])
def test_attention_with_vast_logits_takes_the_value_of_the_best_key(dtype, length, mask, sign):
    rng, size = np.random.default_rng(0), 2.0**11 if dtype == f16 else 2.0**30
    # Every sum of their products is exact.
    q, k, v, cotangent = (rng.integers(1, 30, (1, 2, n, 64)) for n in (length, 300, 300, length))
    logits = sign * q @ k.swapaxes(-1, -2)
    seen = np.arange(300) <= np.arange(300 - length, 300)[:, None] + 300 * (mask is None)
    logits = np.where(seen, logits, -INF)
    weights = logits == logits.max(-1, keepdims=True)
    # A vast peak has no place left for the logarithm of a count of ties, which gradients need.
    cotangent *= weights.sum(-1, keepdims=True) == 1

    def attend(q, k, v):
        given = mx.array(seen) if mask == "array" else mask
        return mx.fast.scaled_dot_product_attention(q, k, v, scale=0.3, mask=given)

    operands = [mx.array(x, dtype) for x in (sign * size * q, size * k, v)]
    gradients = mx.vjp(attend, operands, [mx.array(cotangent, dtype)])[1]
    expected = weights @ v / weights.sum(-1, keepdims=True)
    np.testing.assert_allclose(attend(*operands).astype(mx.float32), expected, 1e-2)
    wanted = weights.swapaxes(-1, -2) @ cotangent
    np.testing.assert_allclose(gradients[2].astype(mx.float32), wanted, 1e-2)
    assert all(mx.isfinite(gradient).all() for gradient in gradients)


@pytest.mark.parametrize(
    ("dtype", "large"), [(mx.float32, 2.0**120), (mx.complex64, 2.0**120), (mx.float64, 2.0**1000)]
)
@pytest.mark.parametrize("half", [2, 12, 150])
def test_a_determinant_fits_although_the_product_of_its_first_pivots_does_not(dtype, large, half):
    pivots = np.repeat([large, 1 / large], half)
    pivots[0] *= -3
    assert [mx.linalg.det(mx.array(np.diag(p), dtype)).item() for p in (pivots, pivots[::-1])] == [
        near(-3, 1e-6)
    ] * 2
    assert mx.linalg.det(mx.array(np.diag(pivots[half:]), dtype)).item() == 0


@pytest.mark.parametrize("dtype", [f16, bf16, mx.float32, mx.float64])
@pytest.mark.parametrize("lazy", [False, True])
def test_uniform_takes_a_range_that_is_wider_than_its_dtype(dtype, lazy):
    def drawn(bound):
        high = mx.array(bound, dtype) + 0 if lazy else mx.array(bound, dtype)
        low = -high if lazy else mx.array(-bound, dtype)
        return mx.random.uniform(low, high, (1000,), dtype, mx.random.key(0))

    large = 2.0 ** (math.frexp(mx.finfo(dtype).max)[1] - 1)
    assert mx.array_equal(drawn(large), drawn(1.0) * mx.array(large, dtype))
    assert mx.array_equal(drawn(1.0), mx.random.uniform(-1, 1, (1000,), dtype, mx.random.key(0)))


@pytest.mark.parametrize("draw", [mx.random.normal, mx.random.laplace])
def test_a_draw_with_a_vast_scale_is_finite_wherever_it_fits(draw):
    def drawn(unit):
        return draw((1000,), f16, loc=-1.5 * unit, scale=1.75 * unit, key=mx.random.key(0))

    assert mx.array_equal(drawn(2.0**15), drawn(1.0) * 2.0**15)


class TestABoolOfAnyByte:
    BYTES = (0, 2, 1, 255)

    @pytest.fixture(params=["view", "evaluated view", "dlpack"])
    def flags(self, request):
        if request.param == "dlpack":
            return mx.from_dlpack(np.array(self.BYTES, np.uint8).view(bool))
        flags = mx.array(self.BYTES, mx.uint8).view(mx.bool_)
        mx.eval([] if request.param == "view" else flags)
        return flags

    def test_views_and_copies_keep_the_byte(self, flags):
        assert flags.view(mx.uint8).tolist() == [*self.BYTES]
        assert mx.concatenate([flags[::-1], flags]).view(mx.int8).tolist()[:4] == [-1, 1, 2, 0]
        assert mx.array([1000]).view(mx.bool_).view(mx.int32).item() == 1000

    @pytest.mark.parametrize(
        "source",
        """x x.sum() x.astype(mx.float32) ~x x==x[2] x&x[2] x^x[2] x.max() x[1:].all() x.argmax()
        mx.where(x,1,2) mx.argsort(x) mx.cumsum(x) mx.cumprod(x[1:]) x[mx.array([1,3])]+0
        x.at[mx.array([1,2])].multiply(x[2:0:-1])""".split(),
    )
    def test_ops_take_it_as_true(self, flags, source):
        proper = mx.array([byte != 0 for byte in self.BYTES])
        actual, expected = (eval(source, {"mx": mx, "x": x}) for x in (flags, proper))
        assert actual.tolist() == expected.tolist()
