"""The interface of `grad`, and gradients at awkward points."""

import mlx_like.core as mx
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("device")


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
    expected = np.float32([[np.nan, np.nan], [1 / 3, 1 / 3]])
    np.testing.assert_array_equal(np.array(slopes_of(combine, x)), expected)


@pytest.mark.parametrize(
    ("rows_of", "updates"),
    [
        (mx.unstack, 0),
        (lambda x: mx.split(x, len(x)), 0),
        (lambda x: [x[i] for i in reversed(range(len(x)))], 0),
        (lambda x: [x[i::16] for i in range(len(x))], 0),
        (lambda x: [x[i::8] for i in range(8)], 7),
        (lambda x: [x[mx.array(i)] for i in range(len(x))], 15),
    ],
    ids=["unstack", "split", "subscripts", "single steps", "interleaved", "index arrays"],
)
def test_the_gradients_of_parts_are_joined_or_added_in_place(counted, rows_of, updates):
    x = mx.arange(16 * 8.0).reshape(16, 8)
    mx.eval(x)
    gradient = mx.grad(lambda x: sum((row * row).sum() for row in rows_of(x)))(x)
    counts = counted(gradient)
    assert (counts["in_place_updates"], counts["bytes_copied"]) == (updates, 0)
    assert mx.array_equal(gradient, 2 * x)
