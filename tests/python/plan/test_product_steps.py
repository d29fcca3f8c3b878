"""Products with the kernels around them, as models write them, against float32 on the CPU."""

import mlx_like.core as mx
import numpy as np
import pytest

FORMATS = {
    "dense": None,
    "4-64": {"bits": 4, "group_size": 64},
    "3-32": {"bits": 3, "group_size": 32},
    "6-128": {"bits": 6, "group_size": 128},
    "8-64": {"bits": 8, "group_size": 64},
    "mxfp4": {"mode": "mxfp4"},
    "nvfp4": {"mode": "nvfp4"},
}
TOLERANCES = {mx.float16: 4e-3, mx.bfloat16: 3e-2}


def normal(*shape, dtype, seed=0, scale=1.0):
    values = np.random.default_rng((seed, *shape)).standard_normal(shape, np.float32)
    return mx.array(values * scale, dtype)


class Linear:
    """It multiplies halves by its own weights, and float32 by their exact values."""

    def __init__(self, *shape, format, dtype, seed=0):
        self.format = FORMATS[format]
        with mx.stream(mx.cpu):
            w = normal(*shape, dtype=dtype, seed=seed, scale=shape[-1] ** -0.5)
            self.parts = [w] if self.format is None else mx.quantize(w, **self.format)
            wide = [p.astype(mx.float32) if p.dtype == dtype else p for p in self.parts]
            is_dense = self.format is None
            self.exact = (
                wide[0] if is_dense else mx.dequantize(*wide, **self.format, dtype=mx.float32)
            )
        self.parts = [mx.contiguous(part, stream=mx.gpu) for part in self.parts]
        mx.eval(self.parts, self.exact)

    def __call__(self, x, experts=None):
        if x.dtype == mx.float32 or self.format is None:
            w = (self.exact if x.dtype == mx.float32 else self.parts[0]).swapaxes(-1, -2)
            return x @ w if experts is None else mx.gather_mm(x, w, rhs_indices=experts)
        if experts is None:
            return mx.quantized_matmul(x, *self.parts, **self.format)
        return mx.gather_qmm(x, *self.parts, rhs_indices=experts, **self.format)


def on_cpu(a):
    return np.array(a.astype(mx.float32, stream=mx.cpu))


def check(block, *inputs):
    """The block runs often enough to be replayed, and must repeat bit for bit."""
    dtype = inputs[0].dtype
    mx.eval(inputs)
    with mx.stream(mx.cpu):
        expected = [on_cpu(y) for y in block(*(x.astype(mx.float32) for x in inputs))]
    runs = []
    for _ in range(6):
        results = block(*inputs)
        mx.eval(results)
        runs.append([on_cpu(y) for y in results])
    for first, last, exact in zip(runs[0], runs[-1], expected, strict=True):
        limit = TOLERANCES[dtype] * np.abs(exact).max()
        np.testing.assert_allclose(first, exact, rtol=0, atol=limit)
        np.testing.assert_array_equal(first, last)


def gated_mlp(width, hidden, **kind):
    gate, up = (Linear(hidden, width, seed=seed, **kind) for seed in (1, 2))
    down = Linear(width, hidden, **kind)

    def block(x, weight):
        normed = mx.fast.rms_norm(x, weight, 1e-6)
        g = gate(normed)
        return x + down(g * mx.sigmoid(g) * up(normed))

    return block


@pytest.mark.parametrize("rows", [1, 2, 5, 24, 50, 150])
@pytest.mark.parametrize("format", FORMATS)
def test_gated_mlps_in_every_format(gpu, format, rows):
    dtype = mx.float16 if rows in (2, 50) else mx.bfloat16
    mlp = gated_mlp(640, 1152, format=format, dtype=dtype)
    x, weight = normal(rows, 640, dtype=dtype), normal(640, dtype=dtype)
    check(lambda x, w: [mlp(mlp(mlp(x, w), w), w)], x, weight)


@pytest.mark.parametrize("format", ["dense", "4-64", "mxfp4"])
@pytest.mark.parametrize("rows", [1, 4])
def test_a_gated_mlp_with_its_norm_and_residual_is_two_steps(gpu, counted, format, rows):
    mlp = gated_mlp(512, 1024, format=format, dtype=mx.bfloat16)
    x, weight = normal(1, rows, 512, dtype=mx.bfloat16), normal(512, dtype=mx.bfloat16)
    mx.eval(x, weight)
    assert counted(mlp(x, weight))["kernels"] == 2


@pytest.mark.parametrize("format", ["dense", "4-64"])
@pytest.mark.parametrize("rows", [9, 33, 64])
def test_a_gate_and_a_residual_fuse_for_up_to_64_rows(gpu, counted, format, rows):
    mlp = gated_mlp(512, 1024, format=format, dtype=mx.bfloat16)
    x, weight = normal(1, rows, 512, dtype=mx.bfloat16), normal(512, dtype=mx.bfloat16)
    mx.eval(x, weight)
    assert counted(mlp(x, weight))["kernels"] <= 3
    check(mlp, x, weight)


@pytest.mark.parametrize("rows", [1, 2, 8, 16, 70, 300])
@pytest.mark.parametrize("format", ["dense", "4-64"])
def test_siblings_of_any_widths_share_their_norm(gpu, format, rows):
    kind = {"format": format, "dtype": mx.float16}
    layers = [Linear(n, 4288, **kind) for n in (2500, 130, 257)]

    def block(x, residual, weight):
        total = x + residual
        normed = mx.fast.layer_norm(total, weight, weight, 1e-5)
        return [total, *(layer(normed) for layer in layers)]

    inputs = [normal(rows, 4288, dtype=mx.float16, seed=seed) for seed in (0, 1)]
    check(block, *inputs, normal(4288, dtype=mx.float16))


@pytest.mark.parametrize("rows", [1, 6, 40, 200, 1100])
@pytest.mark.parametrize("n", [135, 136])
def test_what_is_read_later_is_still_stored(gpu, rows, n):
    kind = {"format": "4-64", "dtype": mx.bfloat16}
    first, second = (Linear(n, 1024, seed=seed, **kind) for seed in (1, 2))

    def block(x, bias):
        normed = mx.fast.rms_norm(x, None, 1e-6)
        a, b = first(normed), second(normed)
        return [normed, a, b, (a + bias) * b, (a - b).T.astype(mx.float32)]

    check(block, normal(rows, 1024, dtype=mx.bfloat16), normal(n, dtype=mx.bfloat16))


@pytest.mark.parametrize("tokens", [1, 3, 14, 70, 500])
@pytest.mark.parametrize("format", ["dense", "4-64", "mxfp4"])
def test_gated_experts_with_uneven_shares(gpu, format, tokens):
    kind = {"format": format, "dtype": mx.bfloat16}
    gate, up = (Linear(12, 320, 192, seed=seed, **kind) for seed in (1, 2))
    down = Linear(12, 192, 320, **kind)
    shares = np.array([0, 1, 1, 2, 3, 5, 8, 13, 21, 0, 34, 12]) / 100
    chosen = mx.array(np.random.default_rng(0).choice(12, (tokens, 3), p=shares), mx.uint32)

    def block(x, biases):
        for _ in range(2):
            x = mx.fast.rms_norm(x, None, 1e-6)[:, None, None]
            g = gate(x, chosen) + biases[chosen][..., None, :]
            x = down(g * mx.sigmoid(g) * up(x, chosen), chosen).sum((1, 2))
        return [x]

    check(block, normal(tokens, 192, dtype=mx.bfloat16), normal(12, 320, dtype=mx.bfloat16))


def expert_block(format, experts, width=192, hidden=320):
    """As mlx-lm writes it, with a bias for each expert."""
    kind = {"format": format, "dtype": mx.bfloat16}
    gate, up = (Linear(experts, hidden, width, seed=seed, **kind) for seed in (1, 2))
    down = Linear(experts, width, hidden, **kind)

    def block(x, chosen, scores, biases):
        rows = mx.expand_dims(x, (-2, -3))
        g = gate(rows, chosen)
        y = down(g * mx.sigmoid(g) * up(rows, chosen), chosen) + biases[chosen][..., None, :]
        return x + (y.squeeze(-2) * scores[..., None]).sum(axis=-2)

    return block


@pytest.mark.parametrize(
    ("format", "tokens", "count"),
    [("4-64", 1, 8), ("mxfp4", 3, 4), ("dense", 2, 6), ("3-32", 1, 10), ("8-64", 1, 17)],
)
def test_a_tokens_experts_and_their_weighted_sum_are_two_steps(gpu, counted, format, tokens, count):
    block = expert_block(format, experts=20)
    choices = [
        mx.array(np.random.default_rng(seed).integers(20, size=(1, tokens, count)), mx.uint32)
        for seed in range(3)
    ]
    shapes = [(1, tokens, 192), (1, tokens, count), (20, 192)]
    x, scores, biases = (normal(*shape, dtype=mx.bfloat16, scale=0.5) for shape in shapes)

    def layers(x, scores, biases):
        for chosen in choices:
            x = block(x, chosen, scores, biases)
        return [x]

    check(layers, x, scores, biases)
    # One more kernel checks the indices.
    assert counted(block(x, choices[0], scores, biases))["kernels"] == 3


@pytest.mark.parametrize("heads", [3, 32])
def test_a_gated_norm_of_each_head_is_a_prologue(gpu, counted, heads):
    layer = Linear(300, heads * 128, format="4-64", dtype=mx.bfloat16)

    def block(x, gate, weight):
        normed = mx.fast.rms_norm(x, weight, 1e-6) * gate * mx.sigmoid(gate)
        return [layer(normed.reshape(1, -1))]

    inputs = [normal(heads, 128, dtype=mx.bfloat16, seed=seed) for seed in (0, 1)]
    inputs.append(normal(128, dtype=mx.bfloat16))
    check(block, *inputs)
    assert counted(*block(*inputs))["kernels"] == 1


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16], ids=str)
@pytest.mark.parametrize("format", ["4-64", "3-32", "mxfp4"])
def test_one_row_loses_little_more_than_its_own_rounding(gpu, format, dtype):
    """x is positive, which is the worst case for sums of bare codes."""
    layer = Linear(512, 8192, format=format, dtype=dtype)
    x = mx.abs(normal(1, 8192, dtype=dtype))
    exact = on_cpu(x).astype(np.float64) @ on_cpu(layer.exact).astype(np.float64).T
    rounded = on_cpu(mx.array(exact, dtype))
    assert np.linalg.norm(on_cpu(layer(x)) - exact) <= 1.5 * np.linalg.norm(rounded - exact)


@pytest.mark.parametrize("rows", [3, 7])
def test_a_prologue_takes_by_its_own_reduction(gpu, rows):
    layer = Linear(256, 512, format="dense", dtype=mx.float16)

    def block(x):
        return [layer(x - mx.take_along_axis(x, mx.argmax(x, -1, keepdims=True), -1))]

    check(block, normal(rows, 512, dtype=mx.float16))


def test_an_epilogue_checks_only_the_indices_of_rows_that_exist(gpu):
    x, w, table = mx.ones((24, 512), mx.float16), mx.ones((256, 512), mx.float16), mx.arange(16)
    mx.eval(x, w, table)
    assert (table[(x @ w.T - 500).astype(mx.int32)] == 12).all()


def test_a_prologue_stays_apart_if_its_table_does_not_fit_beside_the_weights(gpu, run_python):
    program = """
        table, w = (mx.ones((24000, 512), mx.float16, stream=mx.cpu) for _ in range(2))
        mx.eval(table, w)
        mx.set_memory_limit(40 << 20)
        print((table[mx.array([1, 2])] @ w.T).max().item())
    """
    assert run_python(program).stdout == "512.0\n"


def test_a_bad_index_in_an_epilogue_is_an_index_error(gpu):
    layer = Linear(64, 128, format="4-64", dtype=mx.float16)
    table, x = normal(3, 64, dtype=mx.float16), normal(2, 128, dtype=mx.float16)
    with pytest.raises(IndexError):
        mx.eval(layer(x) + table[mx.array([0, 7])])
