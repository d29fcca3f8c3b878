"""A training step keeps few activations, and recomputes more of them before it spills."""

import contextlib
import io
import re

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import needs_gpu
from mlx_like import nn, optimizers
from peaks import peak_of

pytestmark = [needs_gpu, pytest.mark.usefixtures("gpu")]

MIB = 1 << 20
WIDTH = 64
RANK = 2


@contextlib.contextmanager
def limit_of(size):
    earlier = mx.set_memory_limit(size)
    try:
        yield
    finally:
        mx.set_memory_limit(earlier)


class Adapted(nn.Module):
    """A frozen 4-bit layer in bfloat16, with a float32 adapter of low rank."""

    def __init__(self, inputs, outputs):
        super().__init__()
        dense = nn.Linear(inputs, outputs, bias=False)
        dense.set_dtype(mx.bfloat16)
        self.frozen = nn.QuantizedLinear.from_linear(dense)
        self.a = mx.random.normal((inputs, RANK)) / inputs
        self.b = mx.random.normal((RANK, outputs))

    def __call__(self, x):
        return self.frozen(x) + (2.0 * (x @ self.a @ self.b)).astype(x.dtype)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = Adapted(WIDTH, 3 * WIDTH), Adapted(WIDTH, 3 * WIDTH)
        self.down = Adapted(3 * WIDTH, WIDTH)

    def __call__(self, x):
        normed = mx.fast.rms_norm(x, None, 1e-6)
        return x + self.down(nn.silu(self.gate(normed)) * self.up(normed))


def fine_tuning(layers, rows):
    """A function that builds the loss and the gradients."""
    mx.random.seed(0)
    model = nn.Sequential(*(Block() for _ in range(layers)))
    x = mx.random.normal((rows, WIDTH)).astype(mx.bfloat16)
    mx.eval(model.parameters(), x)
    step = nn.value_and_grad(model, lambda: model(x).astype(mx.float32).square().mean())

    def build():
        loss, gradients = step()
        return [loss, *(g[n][m] for g in gradients["layers"] for n in sorted(g) for m in "ab")]

    return build


def explained(arrays):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        mx.explain(arrays)
    return text.getvalue()


def recomputed_bytes(arrays):
    found = re.match(r"Recomputes \d+ values? of (\d+) bytes", explained(arrays))
    return int(found[1]) if found else 0


def assert_same_bits(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(np.array(a), np.array(b))


def test_an_adapted_layer_keeps_only_its_input_and_the_two_halves_of_its_gate():
    rows = 2048
    # A plan that is tiny beside the memory is left as it is.
    with limit_of(512 * MIB):
        fewer, more = (peak_of(fine_tuning(layers, rows)()) for layers in (6, 18))
    # Those are 14 bytes for each element of the input. The float32 copies would be 20 more.
    assert (more - fewer) / 12 < 20 * rows * WIDTH


def test_a_step_over_the_limit_recomputes_and_has_the_same_bits():
    build = fine_tuning(24, 2048)
    expected = build()
    cheap = recomputed_bytes(expected)
    mx.eval(expected)
    # The gates alone would take 36 MiB.
    with limit_of(32 * MIB):
        # Whatever other tests have left behind is spilled first.
        mx.eval(build())
        actual = build()
        assert recomputed_bytes(actual) > cheap
        before = mx.counters()["bytes_spilled"]
        mx.eval(actual)
        assert mx.counters()["bytes_spilled"] == before
    assert_same_bits(actual, expected)


def test_a_plain_step_that_fits_recomputes_nothing():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.GELU()) for _ in range(12)))
    model.set_dtype(mx.bfloat16)
    x = mx.ones((65536, 256), mx.bfloat16)
    step = nn.value_and_grad(model, lambda: model(x).astype(mx.float32).sum())
    assert recomputed_bytes(step()) == 0


@pytest.mark.parametrize("trains", [True, False])
def test_only_weights_that_wait_for_the_backward_pass_are_all_cast_first(trains):
    def loss(weights):
        x = mx.ones((4096, WIDTH), mx.bfloat16)
        for weight in weights.values():
            x = mx.tanh(x @ weight.astype(mx.bfloat16))
        return x.astype(mx.float32).sum()

    weights = {name: mx.random.normal((WIDTH, WIDTH)) / 8 for name in "abcd"}
    gradients = mx.grad(loss)(weights)
    mx.eval(weights, gradients)
    update = optimizers.SGD(0.5).apply_gradients
    results = update(mx.grad(loss)(weights), weights) if trains else loss(weights)
    first = explained(results).partition("matmul")[0]
    assert first.count(f"({WIDTH * WIDTH},): cast") == (4 if trains else 1)
    if trains:
        mx.eval(results)
        for name, expected in update(gradients, weights).items():
            assert mx.allclose(results[name], expected, rtol=1e-2, atol=1e-2)


def random_step(seed):
    """The gradients of a chain of mixed layers, some of which update in place or gather."""
    rng = np.random.default_rng(seed)
    dtype = (mx.float32, mx.bfloat16)[seed % 2]
    rows = 512
    order = mx.array(rng.permutation(rows))

    def overwritten(x, w):
        y = x @ w
        y[::3] = x[::3] * 2
        return y

    def attended(x, w):
        heads = (x @ w).reshape(8, -1, 2, WIDTH // 2).transpose(0, 2, 1, 3)
        mixed = mx.fast.scaled_dot_product_attention(heads, heads, heads, scale=0.1, mask="causal")
        return x + mixed.transpose(0, 2, 1, 3).reshape(x.shape)

    kinds = [
        lambda x, w: mx.tanh(x @ w),
        lambda x, w: x + nn.gelu(mx.fast.layer_norm(x, None, None, 1e-5) @ w),
        lambda x, w: mx.softmax(x @ w, axis=0) * 9 + x,
        lambda x, w: mx.sin(x.astype(mx.float32) @ w).astype(dtype),
        lambda x, w: mx.where(x > 0, x @ w, x)[order],
        lambda x, w: mx.concatenate([mx.cos(x[:, 32:]), x[:, :32]], axis=1) @ w,
        lambda x, w: mx.cumsum(x @ w, axis=1) / 8,
        lambda x, w: nn.silu(x @ w) * (x @ w.T) + x,
        overwritten,
        attended,
    ]
    layers = [kinds[i] for i in rng.integers(len(kinds), size=48)]
    weights = [
        mx.array(rng.standard_normal((WIDTH, WIDTH), "f") / 12).astype(dtype) for _ in layers
    ]
    start = mx.array(rng.standard_normal((rows, WIDTH), "f")).astype(dtype)
    mx.eval(weights, start)

    def loss(weights):
        x = start
        for layer, w in zip(layers, weights, strict=True):
            x = layer(x, w)
        return x.astype(mx.float32).square().mean()

    return lambda: [g.astype(mx.float32) for g in mx.grad(loss)(weights)]


@pytest.mark.parametrize("seed", range(6))
def test_recomputing_changes_no_gradient(seed):
    build = random_step(seed)
    expected = build()
    mx.eval(expected)
    with limit_of((12, 7)[seed % 2] * MIB):
        actual = build()
        assert recomputed_bytes(actual) > 0
        mx.eval(actual)
    assert_same_bits(actual, expected)


def test_a_half_that_two_products_widen_is_stored_once():
    x = mx.arange(128 * WIDTH).reshape(128, WIDTH).astype(mx.bfloat16)
    w = mx.eye(WIDTH)
    mx.eval(x, w)
    products = [x @ w, x @ w.T]
    assert explained(products).count("cast") == 1
    assert "cast -> float32\n" in explained(products)
    assert_same_bits(products, [x.astype(mx.float32)] * 2)
