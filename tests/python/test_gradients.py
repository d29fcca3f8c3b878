"""Gradients against central differences, in float64."""

import functools

import mlx_like.core as mx
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("device")

ROWS = mx.array([2, 0, 2, 1])
UNARY = [
    *("abs", "negative", "square", "reciprocal", "sqrt", "rsqrt", "exp", "expm1", "log", "log2"),
    *("log10", "log1p", "sigmoid", "erf", "erfinv", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("arcsin", "arccos", "arctan", "arcsinh", "arctanh", "floor", "sign"),
]
BINARY = [
    *("add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "logaddexp"),
    *("arctan2", "remainder"),
]


def assigned(x, index, value):
    y = x * 2
    y[index] = value
    return y


def attention(mask):
    return lambda q, k, v: mx.fast.scaled_dot_product_attention(q, k, v, scale=0.5, mask=mask)


def evaluating(x, w):
    hidden = mx.tanh(x @ w)
    mx.eval(hidden)
    hidden[0] = hidden[1] * x[0, 0]
    mx.async_eval(hidden)
    return hidden * hidden if hidden.sum().item() > 0 else hidden


def across_streams(x, w):
    return mx.exp(mx.matmul(mx.sin(x), w, stream=mx.cpu)) * x.sum()


# A function, and the shapes of its inputs.
FUNCTIONS = {
    **{name: (getattr(mx, name), (2, 3)) for name in UNARY},
    **{name: (getattr(mx, name), (2, 1, 3), (4, 1)) for name in BINARY},
    **{
        f"{name} over {axis}": (functools.partial(getattr(mx, name), axis=axis), (2, 3, 4))
        for name in ("sum", "prod", "max", "min", "mean", "var", "std", "logsumexp", "softmax")
        for axis in (-1, (0, 2))
    },
    "arccosh": (lambda x: mx.arccosh(x + 1), (3,)),
    "abs of negatives": (lambda x: mx.abs(x - 0.5), (9,)),
    "prod with a zero": (lambda x: mx.prod(x - x[0]), (4,)),
    "scalars": (lambda x: 2 / x + x**3 - 2**x, (3,)),
    "where": (lambda a, b: mx.where(a > b, a * b, b), (3, 4), (4,)),
    "clip": (lambda x: mx.clip(x, 0.3, 0.7), (9,)),
    "complex parts": (lambda x: mx.real(x) + mx.conjugate(x), (3,)),
    "an unused input": (lambda x, _: x * x, (3,), (2, 2)),
    "reshape and transpose": (lambda x: x.transpose(2, 0, 1).reshape(8, 3), (2, 3, 4)),
    "broadcast_to": (lambda x: mx.broadcast_to(x, (2, 3, 4)), (3, 1)),
    "slice": (lambda x: x[1:, ::-2, None, 0], (3, 5, 2)),
    "overlapping parts": (lambda x: x[:3] * x[1:] * x[::-1][1:] * x[ROWS[:3]] * x.sum(), (4, 2)),
    "assign columns": (lambda x, v: assigned(x, np.s_[:, ROWS[:1]], v), (2, 17), (2, 1)),
    "assign a slice": (lambda x, v: assigned(x, np.s_[1:, ::2], v), (3, 5), (3,)),
    "assign rows": (lambda x, v: assigned(x, ROWS[:2], v), (3, 2), (2, 2)),
    "take": (lambda x: x[ROWS], (3, 2)),
    "take by two": (lambda x: x[ROWS, :, ROWS[::-1]], (3, 2, 3)),
    "take_along_axis": (lambda x: mx.take_along_axis(x, ROWS[None], 1), (2, 3)),
    "put_along_axis": (lambda x, v: mx.put_along_axis(x, ROWS[None, :2], v, 1), (2, 3), (2, 2)),
    "at.add": (lambda x, v: x.at[ROWS].add(v), (3, 2), (4, 2)),
    "at.multiply": (lambda x, v: x.at[ROWS].multiply(v), (3, 2), (4, 2)),
    "at.maximum": (lambda x, v: x.at[ROWS].maximum(v), (3, 2), (4, 2)),
    "concatenate": (lambda a, b: mx.concatenate([a, b, a], axis=1), (2, 3), (2, 1)),
    "split": (lambda x: mx.multiply(*mx.split(x, 3, axis=1)[::2]), (2, 6)),
    "stack": (lambda a, b: mx.stack([a, b], axis=-1), (3,), (3,)),
    "pad, tile and roll": (lambda x: mx.roll(mx.tile(mx.pad(x, 1), 2), 1), (2, 2)),
    "diagonal": (lambda x: mx.diagonal(x, 1), (3, 4)),
    "matmul": (mx.matmul, (2, 1, 3, 4), (2, 4, 2)),
    "matmul of vectors": (lambda a, m, b: a @ m @ b, (3,), (3, 4), (4,)),
    "addmm": (lambda c, a, b: mx.addmm(c, a, b, 0.5, -2), (2,), (3, 4), (4, 2)),
    "tensordot": (mx.tensordot, (2, 3, 2), (3, 2, 2)),
    "layer_norm": (lambda x, w, b: mx.fast.layer_norm(x, w, b, 1e-3), (2, 5), (5,), (5,)),
    "rms_norm": (lambda x, w: mx.fast.rms_norm(x, w, 1e-3), (2, 5), (5,)),
    "attention": (attention(None), (1, 2, 2, 4), (1, 2, 3, 4), (1, 2, 3, 2)),
    "grouped causal attention": (attention("causal"), (1, 4, 3, 2), (1, 2, 3, 2), (1, 2, 3, 2)),
    "an eval inside": (evaluating, (2, 3), (3, 2)),
    "two streams": (across_streams, (2, 3), (3, 2)),
    "a gradient": (mx.grad(lambda x: mx.logsumexp(x * mx.sin(x))), (4,)),
}


def double(values):
    return mx.array(values, dtype=mx.float64)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_gradient_equals_central_differences(name):
    function, *shapes = FUNCTIONS[name]
    rng = np.random.default_rng(1)
    points = [rng.uniform(0.1, 0.9, shape) for shape in shapes]

    def value_at(which, change):
        inputs = [double(point + change if i == which else point) for i, point in enumerate(points)]
        return np.array(function(*inputs))

    value = value_at(0, 0)
    cotangent = rng.uniform(-1, 1, value.shape)
    (output,), gradients = mx.vjp(function, list(map(double, points)), [double(cotangent)])
    np.testing.assert_allclose(np.array(output), value, rtol=1e-12)

    step = 1e-6
    for which, (point, gradient) in enumerate(zip(points, gradients, strict=True)):
        changes = np.eye(point.size).reshape(-1, *point.shape) * step
        rises = [np.sum(cotangent * (value_at(which, h) - value_at(which, -h))) for h in changes]
        slopes = np.reshape(rises, point.shape) / (2 * step)
        np.testing.assert_allclose(np.array(gradient), slopes, rtol=1e-6, atol=1e-7, strict=True)


def test_value_and_grad_follows_trees_and_passes_other_results_on():
    def loss(parameters, x):
        y = parameters["gain"] * x + parameters["offsets"][0]
        return (y * y).sum(), y

    parameters = {"gain": mx.array(2.0), "offsets": [mx.array([1.0, -1.0])]}
    (value, y), gradients = mx.value_and_grad(loss)(parameters, mx.array([1.0, 3.0]))
    assert (value.item(), y.tolist()) == (34, [3, 5])
    assert gradients["gain"].item() == 36
    assert gradients["offsets"][0].tolist() == [6, 10]


def test_argnums_choose_the_arguments():
    gradients = mx.grad(lambda a, b, c: a * b * c, argnums=(0, 2))(*map(mx.array, (2.0, 3.0, 5.0)))
    assert [gradient.item() for gradient in gradients] == [15, 6]


def test_stop_gradient_holds_a_value_constant():
    assert mx.grad(lambda x: x * mx.stop_gradient(x))(mx.array(3.0)).item() == 3


def test_a_gradient_has_the_dtype_of_its_input():
    gradient = mx.grad(lambda x: (x * mx.array([1.5, 2.0])).sum())(mx.ones(2, mx.bfloat16))
    assert gradient.dtype == mx.bfloat16
    assert gradient.tolist() == [1.5, 2]


def slopes_of(function, x):
    return mx.grad(lambda x: function(x).sum())(x)


def test_a_half_derivative_does_not_overflow_on_the_way():
    gradient = mx.grad(lambda x: (100 / x).sum() * 1e-3)(mx.array([0.02], mx.float16))
    assert gradient.item() == pytest.approx(-250, rel=2e-3)


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("name", "point"),
    [("tanh", 3), ("sigmoid", 7), ("arctanh", 0.99), ("arcsinh", 300), ("erf", 2.3), ("tan", 1.5)],
)
def test_a_half_derivative_is_rounded_once(name, point, dtype):
    x = mx.array([point], dtype)
    exact = slopes_of(getattr(mx, name), x.astype(mx.float64))
    assert slopes_of(getattr(mx, name), x).item() == exact.astype(dtype).item()


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16], ids=str)
def test_the_gradients_of_a_half_addmm_keep_its_dtype(dtype):
    inputs = [mx.ones(shape, dtype) for shape in [(3,), (2, 4), (4, 3)]]
    _, gradients = mx.vjp(lambda *xs: mx.addmm(*xs, alpha=0.5), inputs, [mx.ones((2, 3), dtype)])
    for gradient, x, slope in zip(gradients, inputs, (2, 1.5, 1), strict=True):
        assert gradient.dtype == dtype
        assert mx.array_equal(gradient, x * slope)


@pytest.mark.parametrize(
    ("factors", "others"),
    [
        ([1e-25, 1e-25, 2], [2e-25, 2e-25, 0]),
        ([1e-30, 1e-30, 1e30], [1, 1, 0]),
        ([np.inf, 2], [2, np.inf]),
        ([np.nan, 2], [2, np.nan]),
        ([3, 0, 2, 5, 7], [0, 210, 0, 0, 0]),
        ([5], [1]),
        ([], []),
    ],
    ids=str,
)
def test_the_gradient_of_prod_is_the_product_of_the_other_factors(factors, others):
    gradient = slopes_of(mx.prod, mx.array(factors, mx.float32))
    np.testing.assert_allclose(np.array(gradient), others, rtol=1e-6)


def test_the_gradient_of_at_multiply_survives_a_product_that_underflows():
    gradient = slopes_of(mx.ones(1).at[mx.array([0, 0, 0])].multiply, mx.array([1e-25, 1e-25, 2]))
    np.testing.assert_allclose(np.array(gradient), [2e-25, 2e-25, 0], rtol=1e-6)


@pytest.mark.parametrize("name", ["max", "min"])
def test_an_extreme_of_nan_has_a_gradient_of_nan(name):
    x = mx.array([[1, np.nan], [2, 2]])
    gradient = slopes_of(lambda x: getattr(mx, name)(x, axis=1), x)
    np.testing.assert_array_equal(np.array(gradient), [[np.nan, np.nan], [0.5, 0.5]])
    combine = getattr(mx.full(2, 2.0).at[mx.array([[0, 0], [1, 1]])], f"{name}imum")
    np.testing.assert_array_equal(np.array(slopes_of(combine, x)), [[np.nan, np.nan], [1, 1]])


@pytest.mark.parametrize(
    "rows_of",
    [
        mx.unstack,
        lambda x: mx.split(x, len(x)),
        lambda x: [x[i] for i in range(len(x))],
        lambda x: [x[mx.array(i)] for i in range(len(x))],
    ],
    ids=["unstack", "split", "subscripts", "index arrays"],
)
def test_the_gradients_of_parts_are_added_to_one_array_in_place(counted, rows_of):
    x = mx.arange(16 * 8.0).reshape(16, 8)
    mx.eval(x)
    gradient = mx.grad(lambda x: sum((row * row).sum() for row in rows_of(x)))(x)
    counts = counted(gradient)
    assert (counts["in_place_updates"], counts["bytes_copied"]) == (15, 0)
    assert mx.array_equal(gradient, 2 * x)
