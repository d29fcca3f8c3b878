"""Quantized, gathered, masked and segmented products, against dense ones."""

import mlx_like.core as mx
import numpy as np
import pytest

TOLERANCES = {mx.float64: 1e-12, mx.float32: 1e-5, mx.float16: 2e-3, mx.bfloat16: 1.5e-2}
DTYPES = [mx.float32, mx.float16, mx.bfloat16]
FORMATS = [
    *({"bits": b, "group_size": g} for b, g in [(1, 32), (2, 64), (3, 32), (5, 64), (6, 128)]),
    *({"bits": b, "group_size": g} for b, g in [(4, 32), (4, 64), (4, 128), (8, 32), (8, 64)]),
    *({"mode": mode} for mode in ["mxfp4", "mxfp8", "nvfp4"]),
]


def named(value):
    return "-".join(map(str, value.values())) if isinstance(value, dict) else str(value)


def normal(*shape, dtype=mx.float32):
    return mx.array(np.random.default_rng(shape).standard_normal(shape), dtype)


def exact(a):
    return np.array(a.astype(mx.float64, stream=mx.cpu))


def quantized(*shape, dtype=mx.float32, **format):
    """Quantized weights, and their exact values."""
    with mx.stream(mx.cpu):
        parts = mx.quantize(normal(*shape, dtype=dtype), **format)
        wide = [part.astype(mx.float32) if part.dtype == dtype else part for part in parts]
        return parts, exact(mx.dequantize(*wide, **format, dtype=mx.float32))


def assert_close(actual, expected, dtype=mx.float32):
    assert (actual.shape, actual.dtype) == (expected.shape, dtype)
    limit = TOLERANCES[dtype] * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(exact(actual), expected, rtol=0, atol=limit)


def experts(count, *shape):
    return np.random.default_rng(count).integers(count, size=shape)


@pytest.mark.parametrize("dtype", DTYPES, ids=named)
@pytest.mark.parametrize("format", FORMATS, ids=named)
def test_every_format_multiplies_few_and_many_rows(device, format, dtype):
    parts, w = quantized(37, 384, dtype=dtype, **format)
    for rows in (3, 70):
        x = normal(rows, 384, dtype=dtype)
        assert_close(mx.quantized_matmul(x, *parts, **format), exact(x) @ w.T, dtype)
    x = normal(5, 37, dtype=dtype)
    assert_close(mx.quantized_matmul(x, *parts, transpose=False, **format), exact(x) @ w, dtype)


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16], ids=named)
@pytest.mark.parametrize(
    "format",
    [{"bits": 2}, {"bits": 3, "group_size": 128}, {}, {"mode": "mxfp4"}, {"mode": "nvfp4"}],
    ids=str,
)
def test_one_row_meets_long_lines_of_few_bits(gpu, format, dtype):
    for n, k in [(37, 512), (300, 9 * 512)]:
        parts, w = quantized(n, k, dtype=dtype, **format)
        x = normal(1, k, dtype=dtype)
        assert_close(mx.quantized_matmul(x, *parts, **format), exact(x) @ w.T, dtype)


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=named)
@pytest.mark.parametrize(
    ("rows", "n", "k"), [(1, 1, 64), (1, 40, 4288), (8, 300, 192), (9, 17, 1024), (33, 48, 320)]
)
def test_quantized_products_of_odd_sizes(device, dtype, rows, n, k):
    parts, w = quantized(n, k, dtype=dtype)
    x = normal(rows, k, dtype=dtype)
    assert_close(mx.quantized_matmul(x, *parts), exact(x) @ w.T, dtype)
    g = normal(rows + 64, n, dtype=dtype)
    assert_close(mx.quantized_matmul(g, *parts, transpose=False), exact(g) @ w, dtype)


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16], ids=named)
@pytest.mark.parametrize(
    ("rows", "n", "k"), [(2, 5, 8), (7, 33, 200), (16, 48, 1056), (32, 130, 256), (4, 9, 30)]
)
def test_few_dense_rows_against_one_matrix(device, dtype, rows, n, k):
    x, w = normal(rows, 1, k, dtype=dtype), normal(n, k, dtype=dtype)
    bias = normal(n, dtype=dtype)
    assert_close(x @ w.T, exact(x) @ exact(w).T, dtype)
    assert_close(mx.addmm(bias, x, w.T), exact(x) @ exact(w).T + exact(bias), dtype)


@pytest.mark.parametrize("rows", [1, 12, 40])
def test_few_rows_against_enough_columns_to_fill_a_gpu(device, rows):
    parts, w = quantized(4200, 192, dtype=mx.bfloat16)
    x, dense = normal(rows, 192, dtype=mx.bfloat16), mx.array(w, mx.bfloat16)
    assert_close(mx.quantized_matmul(x, *parts), exact(x) @ w.T, mx.bfloat16)
    assert_close(x @ dense.T, exact(x) @ exact(dense).T, mx.bfloat16)


def test_a_repeated_plan_reads_weights_that_it_has_just_made(device):
    (words, scales, biases), w = quantized(64, 64, dtype=mx.float16)
    x = normal(2, 64, dtype=mx.float16)
    for step in range(7):
        factor = 2.0**-step
        hidden = mx.quantized_matmul(x, words, scales, biases) / 8
        result = mx.quantized_matmul(hidden, words, scales * factor, biases * factor)
        assert_close(result, exact(x) @ w.T / 8 @ w.T * factor, mx.float16)


@pytest.mark.parametrize("dtype", DTYPES, ids=named)
def test_a_product_adds_a_vector_in_the_same_kernel(gpu, counted, dtype):
    x, w = normal(2, 20, 16, dtype=dtype), normal(24, 16, dtype=dtype)
    bias, turned = normal(24, dtype=dtype), mx.contiguous(w.T)
    mx.eval(x, w, turned, bias)
    for result in (mx.addmm(bias, x, w.T), x @ w.T + bias, bias + x @ turned):
        assert counted(result)["kernels"] == 1
        assert_close(result, exact(x) @ exact(w).T + exact(bias), dtype)


@pytest.mark.parametrize(
    ("m", "n", "k", "length"),
    [(40, 8, 8, 1), (40, 1, 8, 5), (40, 7, 8, 7), (1, 8, 8, 8), (3, 8, 0, 8), (0, 8, 8, 8)],
)
def test_a_vector_that_the_product_cannot_add_is_added_after_it(device, m, n, k, length):
    x, w, bias = (normal(*shape, dtype=mx.float16) for shape in [(m, k), (k, n), (length,)])
    expected = exact(x) @ exact(w) + exact(bias)
    assert_close(x @ w + bias, expected, mx.float16)
    if length <= n:
        assert_close(mx.addmm(bias, x, w), expected, mx.float16)


def test_a_product_that_is_also_kept_has_no_vector_added(device):
    x, w, bias = normal(40, 8), normal(8, 16), normal(16)
    product = x @ w
    results = [product + bias, product]
    mx.eval(results)
    assert_close(results[0], exact(x) @ exact(w) + exact(bias))
    assert_close(results[1], exact(x) @ exact(w))


def test_a_half_product_is_stored_as_float32_at_once(gpu, counted):
    x, g = normal(50, 16, dtype=mx.bfloat16), normal(50, 8, dtype=mx.bfloat16)
    mx.eval(x, g)
    gradient = (x.T @ g).T.astype(mx.float32)
    assert counted(gradient)["kernels"] == 1
    assert_close(gradient, exact(g).T @ exact(x))


def test_checking_the_experts_takes_one_kernel(device, counted):
    x, w, indices = normal(2, 1, 1, 8), normal(3, 8, 4), mx.array(experts(3, 2, 2))
    mx.eval(x, w, indices)
    assert counted(mx.gather_mm(x, w, rhs_indices=indices))["kernels"] == 2


@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize(
    ("x_shape", "w_batch"),
    [((), ()), ((), (2,)), ((2, 3, 4), ()), ((2, 3, 4), (2, 1)), ((3, 1), (2, 3)), ((70,), (2,))],
)
def test_leading_axes_broadcast(device, x_shape, w_batch, transpose):
    parts, w = quantized(*w_batch, 64, 64)
    x = normal(*x_shape, 128)[..., ::2]
    expected = exact(x) @ (w.swapaxes(-1, -2) if transpose else w)
    assert_close(mx.quantized_matmul(x, *parts, transpose=transpose), expected)


@pytest.mark.parametrize("dtype", [mx.int32, mx.float16, mx.float64], ids=named)
def test_an_input_is_promoted_with_the_scales(device, dtype):
    parts, w = quantized(8, 64)
    x = (normal(2, 64) * 4).astype(dtype)
    product = mx.quantized_matmul(x, *parts)
    assert product.dtype == (dtype if dtype == mx.float64 else mx.float32)
    assert_close(product.astype(mx.float32), exact(x) @ w.T)


@pytest.mark.parametrize("dtype", [*DTYPES, mx.float64], ids=named)
@pytest.mark.parametrize("tokens", [2, 90])
@pytest.mark.parametrize(("n", "k"), [(136, 72), (13, 21)])
def test_dense_experts_in_either_orientation(device, dtype, tokens, n, k):
    x, w = normal(tokens, 1, 1, k, dtype=dtype), normal(4, n, k, dtype=dtype).swapaxes(1, 2)
    indices = experts(4, tokens, 2)
    expected = exact(x) @ exact(w)[indices]
    for weights in (w, mx.contiguous(w)):
        assert_close(mx.gather_mm(x, weights, rhs_indices=mx.array(indices)), expected, dtype)


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=named)
@pytest.mark.parametrize("format", [{}, {"bits": 3}, {"bits": 8}, {"mode": "nvfp4"}], ids=named)
@pytest.mark.parametrize(("tokens", "transpose"), [(3, True), (150, True), (150, False)])
def test_quantized_experts(device, dtype, format, tokens, transpose):
    parts, w = quantized(3, 70, 192, dtype=dtype, **format)
    w = w.swapaxes(1, 2) if transpose else w
    x, indices = normal(tokens, 1, w.shape[1], dtype=dtype), np.sort(experts(3, tokens))
    options = {"transpose": transpose, "sorted_indices": True, **format}
    product = mx.gather_qmm(x, *parts, rhs_indices=mx.array(indices), **options)
    assert_close(product, exact(x) @ w[indices], dtype)


def test_indices_count_through_all_leading_axes_and_broadcast(device):
    a, b = normal(2, 3, 4, 10), normal(2, 2, 5, 20)[..., ::-2].swapaxes(-1, -2)
    left, right = experts(6, 3, 1), np.array([3, -1])
    lefts, rights = exact(a).reshape(6, 4, 10), exact(b).reshape(4, 10, 5)
    assert_close(mx.gather_mm(a, b, mx.array(left), mx.array(right)), lefts[left] @ rights[right])
    assert_close(mx.gather_mm(a, b, mx.array([5, 0])), lefts[[5, 0]] @ exact(b))
    assert_close(mx.gather_mm(a, b[0, 0], mx.array(left)), lefts[left] @ rights[0])
    assert_close(mx.gather_mm(a[0, 0, 0], b, None, mx.array(right)), lefts[0, 0] @ rights[right])


def test_each_expert_has_its_own_global_scale(device):
    parts, w = quantized(3, 8, 32, mode="nvfp4")
    x, indices, peaks = normal(4, 1, 32, dtype=mx.float16), experts(3, 4), np.float32([1, 20, 300])
    options = {"rhs_indices": mx.array(indices), "global_scale": mx.array(peaks), "mode": "nvfp4"}
    expected = exact(x) @ (w * peaks[:, None, None] / 2688).swapaxes(1, 2)[indices]
    assert_close(mx.gather_qmm(x, *parts, **options), expected, mx.float16)


@pytest.mark.parametrize("bad", [3, -4, 2**31 - 1])
def test_an_expert_out_of_range_is_an_index_error(device, bad):
    x, indices = normal(2, 1, 64), mx.array([0, bad])
    products = [
        mx.gather_mm(x, normal(3, 64, 8), rhs_indices=indices),
        mx.gather_mm(normal(3, 1, 64), normal(64, 8), lhs_indices=indices),
        mx.gather_qmm(x, *quantized(3, 8, 64)[0], rhs_indices=indices),
    ]
    for product in products:
        with pytest.raises(IndexError):
            product.tolist()


@pytest.mark.parametrize("dtype", DTYPES, ids=named)
def test_a_segment_sums_only_its_own_columns(device, dtype):
    a, b = normal(70, 152, dtype=dtype), normal(152, 24, dtype=dtype)
    a[:, 2] = b[149] = mx.nan
    bounds = [(3, 149), (9, 9), (40, 7), (0, 2), (64, 131), (150, 152)]
    expected = np.stack([exact(a)[:, i:j] @ exact(b)[i:j] for i, j in bounds])
    product = mx.segmented_mm(a, b, mx.array(bounds).reshape(2, 3, 2))
    assert_close(product, expected.reshape(2, 3, 70, 24), dtype)
    with pytest.raises(IndexError):
        mx.segmented_mm(a, b, mx.array([0, 153])).tolist()


def test_masks_scale_or_drop_whole_blocks(device):
    a, b = normal(2, 40, 70), normal(70, 33)
    a[:, :32, 64:] = mx.nan
    out, lhs, rhs = normal(2, 2, 2), mx.array([[True, True, False], [False, True, True]]), normal(2)

    def spread(mask, shape):
        full = np.atleast_2d(exact(mask)).repeat(32, -1).repeat(70 if mask.ndim == 1 else 32, -2)
        return full[..., : shape[0], : shape[1]]

    left = np.nan_to_num(exact(a)) * spread(lhs, (40, 70))
    expected = left @ (exact(b) * spread(rhs, (70, 33))) * spread(out, (40, 33))
    assert_close(mx.block_masked_mm(a, b, 32, out, lhs, rhs), expected)


def test_empty_operands_give_empty_results_or_zeros(device):
    none = mx.array([], mx.int32)
    assert_close(mx.quantized_matmul(normal(0, 64), *quantized(4, 64)[0]), np.zeros((0, 4)))
    assert_close(mx.quantized_matmul(normal(2, 0), *quantized(4, 0)[0]), np.zeros((2, 4)))
    assert_close(mx.gather_mm(normal(2, 3), normal(2, 3, 4), None, none), np.zeros((0, 2, 4)))
    assert_close(mx.segmented_mm(normal(2, 0), normal(0, 3), mx.array([0, 0])), np.zeros((2, 3)))
    assert_close(mx.block_masked_mm(normal(0, 3), normal(3, 4), 32, normal(1)), np.zeros((0, 4)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: mx.quantized_matmul(x[:, :32], *mx.quantize(x)), "must be 64"),
        (lambda x: mx.gather_qmm(x[0], *mx.quantize(x)), "two axes"),
        (lambda x: mx.gather_mm(x, x, None, mx.array([0])), "do not align"),
        (lambda x: mx.gather_mm(x, x.T, None, mx.array([0.0])), "integers"),
        (lambda x: mx.segmented_mm(x, x.T, mx.array([0, 1, 2])), "last axis of 2"),
        (lambda x: mx.block_masked_mm(x, x.T, 16, x[:1, :1]), "32 or 64"),
        (lambda x: mx.block_masked_mm(x, x.T, 32, x), "broadcast"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(mx.ones((2, 64)))


def transformed_cases():
    """A product, the same through dense ops, and the arguments that they share."""
    (w, scales, biases), _ = quantized(3, 32, 64, group_size=32)
    chosen, bounds = mx.array(experts(3, 4, 2)), [(1, 5), (3, 7)]

    def dense(words, s, b, transpose):
        values = mx.dequantize(words, s, b, 32)
        return values.swapaxes(-1, -2) if transpose else values

    def shared(t):
        return (
            lambda x, s, b: mx.quantized_matmul(x, w[0], s, b, t, 32),
            lambda x, s, b: x @ dense(w[0], s, b, t),
            [normal(2, 3, 64 if t else 32), scales[0], biases[0]],
        )

    def gathered(t):
        return (
            lambda x, s, b: mx.gather_qmm(x, w, s, b, None, chosen, t, 32),
            lambda x, s, b: x @ dense(w, s, b, t)[chosen],
            [normal(4, 1, 2, 64 if t else 32), scales, biases],
        )

    return {
        "shared": shared(True),
        "shared, along n": shared(False),
        "gathered": gathered(True),
        "gathered, along n": gathered(False),
        "dense": (
            lambda a, b: mx.gather_mm(a, b, chosen[0], chosen),
            lambda a, b: a[chosen[0]] @ b[chosen],
            [normal(3, 2, 7), normal(3, 7, 5)],
        ),
        "segments": (
            lambda a, b: mx.segmented_mm(a, b, mx.array(bounds)),
            lambda a, b: mx.stack([a[:, i:j] @ b[i:j] for i, j in bounds]),
            [normal(3, 7), normal(7, 5)],
        ),
    }


@pytest.fixture(
    params=["shared", "shared, along n", "gathered", "gathered, along n", "dense", "segments"]
)
def case(request, device):
    return transformed_cases()[request.param]


def test_cotangents_are_those_of_the_dense_product(case):
    product, dense, arguments = case
    cotangents = [normal(*dense(*arguments).shape)]
    expected = mx.vjp(dense, arguments, cotangents)[1]
    for actual, wanted in zip(mx.vjp(product, arguments, cotangents)[1], expected, strict=True):
        assert_close(actual, exact(wanted))


def test_tangents_are_those_of_the_dense_product(case):
    product, dense, arguments = case
    tangents = [mx.cos(argument) for argument in arguments]
    expected = mx.jvp(dense, arguments, tangents)[1][0]
    assert_close(mx.jvp(product, arguments, tangents)[1][0], exact(expected))


def test_a_map_over_any_argument_equals_a_loop(case):
    product, _, arguments = case
    for i, argument in enumerate(arguments):

        def of(value, i=i):
            return product(*arguments[:i], value, *arguments[i + 1 :])

        examples = mx.stack([argument, mx.cos(argument)])
        assert_close(mx.vmap(of)(examples), np.stack([exact(of(one)) for one in examples]))


def test_a_map_over_indices_or_packed_weights_equals_a_loop(device):
    x, b, indices = normal(2, 64), normal(3, 64, 5), experts(3, 2, 4)
    mapped = mx.vmap(lambda chosen: mx.gather_mm(x, b, None, chosen))(mx.array(indices))
    assert_close(mapped, exact(x) @ exact(b)[indices])
    parts, w = quantized(3, 5, 64)
    mapped = mx.vmap(lambda *one: mx.quantized_matmul(x, *one))(*parts)
    assert_close(mapped, exact(x) @ w.swapaxes(1, 2))
