"""Half-precision products of more than a few rows, by weights that lie along k or along n."""

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import needs_cuda

# The expected values round each weight as CUDA's kernels do. The CPU's scale in float32.
pytestmark = needs_cuda

FORMATS = {
    **{
        f"{bits}-{group}": {"bits": bits, "group_size": group}
        for bits, group in [(1, 64), (2, 32), (3, 64), (4, 32), (4, 128), (5, 32), (6, 64), (8, 64)]
    },
    **{mode: {"mode": mode} for mode in ["mxfp4", "mxfp8", "nvfp4"]},
    "4-64": {},
}


def normal(*shape, dtype=mx.bfloat16):
    return mx.array(np.random.default_rng(shape).standard_normal(shape, np.float32), dtype)


def floats(a):
    return np.array(a.astype(mx.float32, stream=mx.cpu))


def quantized(w, format):
    """The parts, and their values as a product rounds them."""
    with mx.stream(mx.cpu):
        parts = mx.quantize(w, **format)
        wide = [part.astype(mx.float32) if part.dtype == w.dtype else part for part in parts]
        return parts, floats(mx.dequantize(*wide, **format, dtype=mx.float32).astype(w.dtype))


def assert_rounded(actual, expected, dtype=mx.bfloat16):
    """Only the result's own rounding may show."""
    relative = 2**-8 if dtype == mx.bfloat16 else 2**-11
    np.testing.assert_allclose(actual, expected, rtol=relative, atol=1e-5 * np.abs(expected).max())


def assert_product(actual, x, w):
    assert_rounded(floats(actual), floats(x) @ w, x.dtype)


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16], ids=str)
@pytest.mark.parametrize("format", FORMATS)
def test_every_format_along_n(gpu, format, dtype):
    """Rows of 384 have an odd number of groups of 128, and 1,096 ends within a stage."""
    parts, w = quantized(normal(1096, 384, dtype=dtype), FORMATS[format])
    x = normal(20 if dtype == mx.float16 else 120, 1096, dtype=dtype)
    assert_product(mx.quantized_matmul(x, *parts, transpose=False, **FORMATS[format]), x, w)


@pytest.mark.parametrize(("format", "n"), [("4-32", 96), ("mxfp4", 160), ("nvfp4", 288)])
@pytest.mark.parametrize("rows", [1, 50])
def test_scales_that_start_anywhere_in_a_word(gpu, format, n, rows):
    parts, w = quantized(normal(3, 72, n), FORMATS[format])
    x = normal(3, rows, 72)
    assert_product(mx.quantized_matmul(x, *parts, transpose=False, **FORMATS[format]), x, w)


@pytest.mark.parametrize("format", ["dense", "4-64"])
@pytest.mark.parametrize(("rows", "n", "k"), [(30, 64, 8), (700, 320, 200)])
def test_the_gradient_of_experts_with_uneven_shares(gpu, format, rows, n, k):
    shares = np.array([0, 1, 2, 7, 0, 30, 60]) / 100
    chosen = np.random.default_rng(0).choice(len(shares), rows, p=shares)
    dense, indices = normal(len(shares), k, n), mx.array(chosen)
    parts, w = (None, floats(dense)) if format == "dense" else quantized(dense, FORMATS[format])

    def product(x):
        if parts is None:
            return mx.gather_mm(x, dense.swapaxes(1, 2), rhs_indices=indices)
        return mx.gather_qmm(x, *parts, rhs_indices=indices)

    g = normal(rows, 1, k)
    assert_product(mx.vjp(product, [normal(rows, 1, n)], [g])[1][0], g, w[chosen])


def test_dense_experts_that_end_within_a_vector(gpu):
    w, x, chosen = normal(3, 40, 144), normal(90, 1, 40), np.arange(90) % 3
    product = mx.gather_mm(x, w[..., :139], rhs_indices=mx.array(chosen))
    assert_product(product, x, floats(w)[chosen, :, :139])


@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize(("dtype", "spread"), [(mx.float16, 12), (mx.bfloat16, 120)], ids=str)
def test_weights_of_any_magnitude_are_rounded_once(gpu, transpose, dtype, spread):
    magnitudes = 2.0 ** np.linspace(-spread, spread, 128)[:, None]
    parts, w = quantized(mx.array(floats(normal(128, 128)) * magnitudes, dtype), {})
    product = mx.quantized_matmul(mx.eye(128, dtype=dtype), *parts, transpose=transpose)
    np.testing.assert_array_equal(floats(product), w.T if transpose else w)


@pytest.mark.parametrize("rows", [12, 32, 100])
@pytest.mark.parametrize(("n", "k"), [(70, 8256), (1000, 2880), (5000, 1088)])
def test_blocks_that_share_out_k(gpu, rows, n, k):
    parts, w = quantized(normal(n, k), {})
    x = normal(rows, k)
    assert_product(mx.quantized_matmul(x, *parts), x, w.T)


@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize(("rows", "count"), [(3000, 200), (9000, 100)])
def test_many_more_tiles_of_experts_than_multiprocessors(gpu, transpose, rows, count):
    """A third of the experts get no row. The products are shorter than the pipeline."""
    draw = np.random.default_rng(0)
    shares = draw.exponential(size=count) * (np.arange(count) % 3 > 0)
    chosen = draw.choice(count, rows, p=shares / shares.sum())
    parts, w = quantized(normal(*((count, 320, 192) if transpose else (count, 192, 320))), {})
    x = normal(rows, 1, 192)
    product = mx.gather_qmm(x, *parts, rhs_indices=mx.array(chosen), transpose=transpose)
    actual, inputs = floats(product)[:, 0], floats(x)[:, 0]
    for expert in np.unique(chosen):
        own = chosen == expert
        assert_rounded(actual[own], inputs[own] @ (w[expert].T if transpose else w[expert]))


@pytest.mark.parametrize(("rows", "n", "k"), [(32, 17000, 2112), (900, 9000, 704)])
def test_tiles_of_one_matrix_that_fill_a_gpu(gpu, rows, n, k):
    parts, w = quantized(normal(n, k), {})
    x = normal(rows, k)
    assert_product(mx.quantized_matmul(x, *parts), x, w.T)


@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize(
    ("format", "n", "dtype"),
    [
        ("4-32", 16608, mx.bfloat16),
        ("4-64", 16704, mx.bfloat16),
        ("4-128", 16640, mx.float16),
        ("mxfp4", 16608, mx.bfloat16),
        ("nvfp4", 16736, mx.float16),
    ],
    ids=str,
)
def test_tall_tiles(gpu, format, n, dtype, transpose):
    """Each block takes two. Blocks come in pairs where the columns make an even number of tiles."""
    parts, w = quantized(
        normal(*((n, 640) if transpose else (600, n)), dtype=dtype), FORMATS[format]
    )
    w = w.T if transpose else w
    x = normal(500, len(w), dtype=dtype)
    assert_product(mx.quantized_matmul(x, *parts, transpose=transpose, **FORMATS[format]), x, w)


@pytest.mark.parametrize(("n", "k"), [(12288, 64), (12288, 1088), (12159, 576), (12162, 1600)])
def test_scales_follow_each_other_from_tile_to_tile(gpu, n, k):
    parts, w = quantized(normal(n, k), {})
    x = normal(1000, k)
    assert_product(mx.quantized_matmul(x, *parts), x, w.T)


@pytest.mark.parametrize("n", [8192, 8190])
def test_tall_tiles_with_siblings_and_epilogues(gpu, n):
    x, residual = normal(1000, 320), normal(1000, n)
    weights = [quantized(w, {}) for w in normal(2, n, 320)]

    def products():
        return [mx.quantized_matmul(x, *parts) for parts, _ in weights]

    def gated(gate, up):
        return mx.maximum(gate, 0) * up + residual

    siblings = products()
    mx.eval(siblings)
    for product, (_, w) in zip(siblings, weights, strict=True):
        assert_product(product, x, w.T)
    assert mx.array_equal(gated(*products()), gated(*siblings))
    assert mx.array_equal(products()[0] + residual, siblings[0] + residual)
