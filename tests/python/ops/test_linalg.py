"""Linear algebra against NumPy, and factors against what they must multiply to."""

import math

import mlx_like.core as mx
import numpy as np
import pytest

from op_cases.case import VIEWS, Random, our_dtype

pytestmark = pytest.mark.usefixtures("device")

la = mx.linalg
every_dtype = pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
# On a GPU, one matrix, a batch of small ones and a batch of larger ones take different ways.
SQUARES = [(1, 1), (5, 5), (2, 3, 4, 4), (2, 40, 40), (150, 150)]
squares = pytest.mark.parametrize("shape", SQUARES, ids=str)
rectangles = pytest.mark.parametrize(
    "shape", [*SQUARES, (6, 3), (3, 6), (3, 5, 2), (3, 2, 5), (2, 140, 3), (1, 4)], ids=str
)


def drawn(shape, dtype, seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imaginary if dtype == "complex64" else real).astype(dtype)


def regular(shape, dtype):
    """Well conditioned, and in need of pivoting."""
    n = shape[-1]
    return (drawn(shape, dtype) / (4 * math.sqrt(n)) + np.roll(np.eye(n), 1, 0)).astype(dtype)


def ours(values):
    return mx.array(values, our_dtype(values.dtype.name))


def adjoint(values):
    return np.conj(values).mT


def assert_close(actual, expected, dtype):
    actual = np.asarray(actual)
    assert actual.shape == np.shape(expected)
    tolerance = (1e-11 if dtype == "float64" else 1e-4) * max(np.abs(expected).max(initial=0), 1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def assert_result(actual, expected):
    assert np.asarray(actual).dtype == expected.dtype
    assert_close(actual, expected, expected.dtype)


def assert_orthonormal(columns, dtype):
    products = adjoint(columns) @ columns
    assert_close(products, np.broadcast_to(np.eye(columns.shape[-1]), products.shape), dtype)


@every_dtype
@squares
def test_systems_are_solved_and_matrices_inverted(shape, dtype):
    a = regular(shape, dtype)
    assert_result(la.inv(ours(a)), np.linalg.inv(a))
    for b in drawn(shape[-1:], dtype), drawn((*shape[:-1], 3), dtype):
        assert_result(la.solve(ours(a), ours(b)), np.linalg.solve(a, b))


def test_the_leading_axes_of_a_system_broadcast_and_its_dtypes_promote():
    a, b = regular((2, 1, 3, 3), "float32"), drawn((4, 3, 2), "float64")
    assert_result(la.solve(ours(a), ours(b)), np.linalg.solve(a, b))


@every_dtype
@squares
@pytest.mark.parametrize("upper", [False, True])
def test_only_one_triangle_is_read(shape, dtype, upper):
    a = regular(shape, dtype)
    positive = a @ adjoint(a)
    keep = np.triu if upper else np.tril
    unread = keep(np.ones(shape)) == 0
    factor = np.linalg.cholesky(positive, upper=upper)
    assert_result(la.cholesky(ours(np.where(unread, np.nan, positive)), upper), factor)
    spoiled, b = ours(np.where(unread, np.nan, factor)), drawn((shape[-1], 2), dtype)
    assert_result(la.tri_inv(spoiled, upper), np.linalg.inv(factor))
    assert_result(la.cholesky_inv(spoiled, upper), np.linalg.inv(positive))
    assert_result(la.solve_triangular(spoiled, ours(b), upper=upper), np.linalg.solve(factor, b))


@every_dtype
@squares
def test_determinants_have_their_sign(shape, dtype):
    a = regular(shape, dtype)
    assert_result(la.det(ours(a)), np.linalg.det(a))
    for actual, expected in zip(la.slogdet(ours(a)), np.linalg.slogdet(a), strict=True):
        assert_result(actual, expected)


@pytest.mark.parametrize(("given", "result"), [(mx.int32, mx.float32), (mx.float16, mx.float16)])
def test_determinants_take_any_dtype(given, result):
    det = la.det(mx.array([[2, 3], [4, 1]], given))
    assert (det.dtype, det.item()) == (result, -10)


@every_dtype
@rectangles
def test_lu_multiplies_back(shape, dtype):
    a = drawn(shape, dtype)
    rows, lower, upper = map(np.array, la.lu(ours(a)))
    packed, swaps = map(np.array, la.lu_factor(ours(a)))
    assert rows.dtype == swaps.dtype == np.uint32
    assert_close(np.take_along_axis(lower @ upper, rows[..., None], -2), a, dtype)
    k = min(shape[-2:])
    assert_result(lower, np.tril(packed[..., :k], -1) + np.eye(shape[-2], k, dtype=dtype))
    assert_result(upper, np.triu(packed[..., :k, :]))
    for index in np.ndindex(shape[:-2]):
        for i, j in enumerate(swaps[index]):
            a[index][[i, j]] = a[index][[j, i]]
    assert_close(lower @ upper, a, dtype)


@every_dtype
@pytest.mark.parametrize("shape", [(3, 3), (9, 3, 3), (3, 40, 40), (150, 150), (5, 8)], ids=str)
def test_lu_goes_on_pivoting_after_a_zero_pivot(shape, dtype):
    a = drawn(shape, dtype)
    a[..., 0] = a[..., 1, 1] = 0
    rows, lower, upper = map(np.array, la.lu(ours(a)))
    assert_close(np.take_along_axis(lower @ upper, rows[..., None], -2), a, dtype)


@every_dtype
@rectangles
def test_qr_multiplies_back(shape, dtype):
    a = drawn(shape, dtype)
    q, r = map(np.array, la.qr(ours(a)))
    assert q.shape[-1] == min(shape[-2:])
    assert_orthonormal(q, dtype)
    assert_result(q @ np.triu(r), a)
    assert not np.tril(r, -1).any()


@every_dtype
@rectangles
def test_the_svd_multiplies_back(shape, dtype):
    a, k = drawn(shape, dtype), min(shape[-2:])
    u, s, vh = map(np.array, la.svd(ours(a)))
    assert (u.shape[-1], vh.shape[-2]) == shape[-2:]
    assert_orthonormal(u, dtype)
    assert_orthonormal(vh, dtype)
    assert_result(u[..., :k] * s[..., None, :] @ vh[..., :k, :], a)
    assert_result(s, np.linalg.svdvals(a))
    assert_result(la.svd(ours(a), compute_uv=False), np.linalg.svdvals(a))


@every_dtype
@pytest.mark.parametrize("shape", [(7, 3), (3, 7), (2, 7, 3), (2, 3, 40)], ids=str)
def test_the_pseudo_inverse_ignores_a_null_space(shape, dtype):
    a = drawn(shape, dtype)
    assert_result(la.pinv(ours(a)), np.linalg.pinv(a))
    a[..., 0, :], a[..., 0] = 0, 0
    assert_result(la.pinv(ours(a)), np.linalg.pinv(a, rtol=1e-5))


@every_dtype
@squares
@pytest.mark.parametrize("triangle", "LU")
def test_hermitian_eigenvalues_ascend(shape, dtype, triangle):
    a = drawn(shape, dtype)
    expected, bases = np.linalg.eigh(a, triangle)
    w, v = map(np.array, la.eigh(ours(a), triangle))
    assert_result(w, expected)
    assert_result(la.eigvalsh(ours(a), triangle), expected)
    assert_orthonormal(v, dtype)
    assert_result(v * w[..., None, :] @ adjoint(v), bases * expected[..., None, :] @ adjoint(bases))


@every_dtype
@pytest.mark.parametrize("shape", SQUARES[:-1], ids=str)
def test_general_eigenvectors_are_scaled_by_their_values(shape, dtype):
    a = drawn(shape, dtype)
    w, v = map(np.array, la.eig(ours(a)))
    assert w.dtype == v.dtype == np.complex64
    assert_close(a @ v, v * w[..., None, :], "float32")
    assert_close(np.linalg.norm(v, axis=-2), np.ones(w.shape), "float32")
    for values in w, np.array(la.eigvals(ours(a))):
        distances = np.abs(values[..., None] - np.linalg.eigvals(a)[..., None, :])
        assert distances.min(-2).max() < 1e-3


def test_tens_of_thousands_of_small_matrices_are_factorised():
    a = regular((40_000, 2, 2), "float32")
    x, positive = ours(a), a @ a.mT
    assert_result(la.inv(x), np.linalg.inv(a))
    assert_result(la.cholesky(ours(positive)), np.linalg.cholesky(positive))
    assert_result(mx.matmul(*la.qr(x)), a)
    assert_result(la.eigvalsh(x), np.linalg.eigvalsh(a))
    assert_result(la.svd(x)[1], np.linalg.svdvals(a))


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_is_factorised_and_left_alone(view):
    x, values = Random((2, 4, 4), view=view).make(np.random.default_rng(1))
    mx.eval(x)
    assert_close(mx.matmul(*la.qr(x)), values, "float32")
    assert_close(mx.matmul(*la.qr(x.mT)), values.mT, "float32")
    np.testing.assert_array_equal(x, values)


@pytest.mark.parametrize("function", [la.inv, la.tri_inv, la.cholesky, la.cholesky_inv])
def test_a_singular_matrix_gives_nan_and_spares_its_neighbours(function):
    singular = mx.diag(mx.array([1.0, 0, 2]))
    result = np.array(function(mx.stack([singular, mx.eye(3)])))
    assert np.isnan(result[0]).all()
    np.testing.assert_array_equal(result[1], np.eye(3))
    assert np.isnan(np.array(function(singular))).all()


@pytest.mark.parametrize("batch", [(), (3,)])
def test_a_singular_matrix_has_the_determinant_zero(batch):
    a = mx.broadcast_to(mx.array([[1.0, 2, 3], [2, 4, 5], [4, 8, 1]]), (*batch, 3, 3))
    sign, logarithm = la.slogdet(a)
    assert mx.all((la.det(a) == 0) & (sign == 0) & (logarithm == -math.inf))


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize(
    "function",
    [la.svd, la.eigh, la.eig, la.slogdet, lambda a: [la.pinv(a), la.det(a), la.lu_factor(a)[0]]],
)
def test_a_matrix_that_is_not_finite_has_results_of_nan(function, bad):
    a = drawn((2, 3, 3), "float32")
    a[0, 1, 0] = bad
    for result in map(np.array, function(ours(a))):
        assert np.isnan(result[0]).all()
        assert np.isfinite(result[1]).all()


def cofactors(a):
    """By expansion, of a batch of matrices."""
    result = np.zeros(a.shape, np.result_type(a, np.float64))
    for i, j in np.ndindex(a.shape[-2:]):
        minors = np.delete(np.delete(a.astype(result.dtype), i, -2), j, -1)
        result[..., i, j] = (-1) ** (i + j) * np.linalg.det(minors)
    return result


@every_dtype
@pytest.mark.parametrize("n", [1, 2, 3, 5])
def test_the_derivative_of_a_determinant_is_its_cofactors_at_any_rank(n, dtype):
    rng = np.random.default_rng(0)
    # Most of these are singular, with zero pivots in any number and place.
    sparse = rng.integers(-2, 3, (300, n, n)) * (rng.random((300, n, n)) < 0.45)
    a = np.concatenate([sparse, [np.eye(n, k=1), np.zeros((n, n)), np.ones((n, n))]]).astype(dtype)
    if dtype == "complex64":
        a *= 1 + 0.5j
    expected, direction = cofactors(a), drawn(a.shape, dtype)
    gradient = mx.vjp(la.det, [ours(a)], [mx.ones(len(a), our_dtype(dtype))])[1][0]
    assert_close(gradient, np.conj(expected), dtype)
    tangent = mx.jvp(la.det, [ours(a)], [ours(direction)])[1][0]
    assert_close(tangent, (expected * direction).sum((-2, -1)), dtype)


def test_a_determinant_and_its_gradient_fit_although_other_products_do_not():
    pivots = mx.array([2.0**100, 2.0**100, 2.0**-90, 2.0**-90])
    value, gradient = mx.value_and_grad(la.det)(mx.diag(pivots))
    assert value.item() == 2.0**20
    assert mx.array_equal(gradient, mx.diag(value / pivots))
    singular = mx.diag(mx.array([2.0**70, 2.0**70, 0, 2.0**-70]))
    assert mx.array_equal(mx.grad(la.det)(singular), mx.diag(mx.array([0, 0, 2.0**70, 0])))
    tiny = mx.eye(2) * 2.0**-100
    assert mx.array_equal(mx.grad(la.det)(tiny), tiny)


@pytest.mark.parametrize("shape", [(3, 3), (2, 3, 3)], ids=str)
@pytest.mark.parametrize("function", [la.inv, la.det, la.cholesky, lambda a: la.qr(a)[1]])
def test_nan_passes_through_a_direct_method(function, shape):
    assert mx.any(mx.isnan(function(mx.full(shape, math.nan))))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0)], ids=str)
@pytest.mark.parametrize("name", ["inv", "pinv", "det", "cholesky", "eigvalsh", "eigvals"])
def test_empty_matrices_and_batches_have_results(name, shape):
    a = np.zeros(shape, "float32")
    assert_close(getattr(la, name)(ours(a)), getattr(np.linalg, name)(a), "float32")


@pytest.mark.parametrize("shape", [(0, 2), (2, 0), (0, 2, 3)], ids=str)
def test_empty_rectangles_have_factors(shape):
    a = np.zeros(shape, "float32")
    for name in "svd", "qr":
        pairs = zip(getattr(la, name)(ours(a)), getattr(np.linalg, name)(a), strict=True)
        for actual, expected in pairs:
            assert_result(actual, expected)
    assert la.lu(ours(a))[0].shape == shape[:-1]


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(
    ("order", "axes"),
    [
        *((order, [-2]) for order in (None, 0, 1, 2, -1, 3.5, math.inf, -math.inf)),
        *(
            (order, [(0, 2), (-1, 1)])
            for order in (None, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
        ),
        (None, [None]),
    ],
    ids=str,
)
def test_norms_equal_numpys(order, axes, dtype):
    a = drawn((3, 4, 5), dtype)
    for axis, keepdims in zip(axes, (False, True), strict=False):
        assert_result(
            la.norm(ours(a), order, axis, keepdims), np.linalg.norm(a, order, axis, keepdims)
        )


def test_a_norm_of_halves_is_summed_in_float32():
    norm = mx.matrix_norm(mx.full((2, 2), 300, mx.float16))
    assert (norm.dtype, norm.item()) == (mx.float16, 600)


def test_the_norm_has_no_slope_at_the_origin():
    assert mx.grad(la.norm)(mx.zeros(2)).tolist() == [0, 0]


def test_derivatives_exist_where_values_repeat():
    identity = mx.eye(3)
    assert_close(mx.grad(lambda a: la.pinv(a).sum())(identity), -np.ones((3, 3)), "float32")
    assert_close(mx.grad(lambda a: la.eigvalsh(a).sum())(identity), np.eye(3), "float32")
    assert_close(mx.grad(lambda a: la.norm(a, "nuc"))(identity), np.eye(3), "float32")


def test_cross_products_broadcast_and_complete_plane_vectors():
    a, b = drawn((4, 3), "float32"), drawn((2, 1, 3), "float32", seed=1)
    assert_result(la.cross(ours(a), ours(b)), np.cross(a, b))
    assert_result(la.cross(ours(a.T), ours(a.T[::-1]), axis=0), np.cross(a, a[:, ::-1]).T)
    assert la.cross(mx.array([1, 2]), mx.array([3, 4])).tolist() == [0, 0, -2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (la.inv, r"\[inv\] The matrices must be square"),
        (lambda x: la.qr(x[0]), r"\[qr\] Matrices need two axes"),
        (lambda x: la.svd(x.astype(mx.float16)), r"\[svd\] The dtype must be"),
        (lambda x: la.svd(mx.zeros((50_000, 2))), r"more than 2\^31 - 1"),
        (lambda x: la.solve(x[:, :2], x[0]), r"\[solve\] Shapes .* do not align"),
        (lambda x: la.eigh(x[:, :2], "X"), "UPLO must be"),
        (lambda x: la.norm(x, 3), "The order of a matrix norm"),
        (lambda x: la.norm(x[0], "fro"), "needs two axes"),
        (lambda x: la.norm(x[None], 1), "one axis or two"),
        (lambda x: la.cross(x[:, :1], x), "extent 2 or 3"),
    ],
)
def test_a_bad_argument_is_refused_at_once(call, message):
    with pytest.raises(ValueError, match=message):
        call(mx.ones((2, 3)))
