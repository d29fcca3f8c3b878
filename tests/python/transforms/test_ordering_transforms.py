"""The derivatives of scans and sorts against finite differences, and their vmap against loops."""

import math

import mlx_like.core as mx
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("device")


def scan(name, axis, **way):
    return pytest.param(lambda x: getattr(mx, name)(x, axis, **way), id=f"{name} {axis} {way}")


FUNCTIONS = [
    *(
        case
        for name in ("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp")
        for case in (scan(name, -1), scan(name, 0, reverse=True, inclusive=False))
    ),
    pytest.param(lambda x: mx.sort(x, 0), id="sort"),
    pytest.param(lambda x: mx.partition(x, 2), id="partition"),
    pytest.param(lambda x: mx.topk(x, 2), id="topk"),
    pytest.param(lambda x: mx.median(x, 0), id="median"),
]


def drawn(shape, seed):
    return mx.array(np.random.default_rng(seed).uniform(-2, 2, shape), mx.float64)


def slope(function, x, direction, step=1e-6):
    ahead, behind = (np.array(function(x + d * direction)) for d in (step, -step))
    finite = np.isfinite(ahead)
    return (np.where(finite, ahead, 0) - np.where(finite, behind, 0)) / (2 * step)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_both_derivatives_match_finite_differences(function):
    x, direction = drawn((4, 5), 0), drawn((4, 5), 1)
    wanted = slope(function, x, direction)
    cotangent = drawn(wanted.shape, 2)
    _, (gradient,) = mx.vjp(function, [x], [cotangent])
    assert (gradient * direction).sum().item() == pytest.approx(
        (wanted * np.array(cotangent)).sum()
    )
    _, (tangent,) = mx.jvp(function, [x], [direction])
    np.testing.assert_allclose(tangent, wanted, atol=1e-7)


@pytest.mark.parametrize("op", [mx.cumprod, mx.logcumsumexp])
def test_second_derivatives_are_right_at_zeros(op):
    x, direction = mx.array([2, 0, 3, 0, -1], mx.float64), drawn(5, 3)
    gradient = mx.grad(lambda x: op(x).sum())
    curvature = mx.grad(lambda x: (gradient(x) * direction).sum())(x)
    np.testing.assert_allclose(curvature, slope(gradient, x, direction), atol=1e-7)


@pytest.mark.parametrize(
    ("op", "values", "wanted"),
    [
        (mx.cumprod, [2, 0, 3, 0], [1, 8, 0, 0]),
        (mx.cummax, [1, 3, 3, 2], [1, 1, 2, 0]),
        (mx.logcumsumexp, [-math.inf, 0, -math.inf], [0, 2, 0]),
    ],
)
def test_gradients_at_zeros_ties_and_masks(op, values, wanted):
    assert mx.grad(lambda x: op(x).sum())(mx.array(values, mx.float32)).tolist() == wanted


@pytest.mark.parametrize("function", [*FUNCTIONS, mx.argsort])
def test_vmap_matches_a_loop(function):
    x = drawn((4, 3, 5), 4)
    wanted = np.stack([function(x[:, i]) for i in range(3)])
    np.testing.assert_allclose(mx.vmap(function, 1)(x), wanted, rtol=1e-12)


@pytest.mark.parametrize(
    "function",
    [lambda x: mx.topk(x, 3), lambda x: mx.partition(x, 2), lambda x: mx.partition(x, -4)],
    ids=["topk", "first", "last"],
)
def test_a_selection_from_long_rows_has_derivatives_and_maps(function):
    order = np.random.default_rng(7).permutation(2400).reshape(2, 1200)
    x, direction = mx.array(order, mx.float64), drawn(order.shape, 8)
    wanted = slope(function, x, direction, step=0.125)
    np.testing.assert_allclose(mx.jvp(function, [x], [direction])[1][0], wanted, atol=1e-9)
    cotangent = drawn(wanted.shape, 9)
    _, (gradient,) = mx.vjp(function, [x], [cotangent])
    assert (gradient * direction).sum().item() == pytest.approx(
        (wanted * np.array(cotangent)).sum()
    )
    np.testing.assert_array_equal(mx.vmap(function, 1)(x.T), function(x))


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)], ids=str)
def test_searchsorted_maps_over_either_argument(axes):
    pair = [mx.sort(drawn((3, 9), 5)), drawn((3, 2, 4), 6)]
    wanted = [
        np.searchsorted(
            *(np.array(x[0 if axis is None else i]) for x, axis in zip(pair, axes, strict=True))
        )
        for i in range(3)
    ]
    given = [x[0] if axis is None else x for x, axis in zip(pair, axes, strict=True)]
    np.testing.assert_array_equal(mx.vmap(mx.searchsorted, axes)(*given), wanted)


@pytest.mark.parametrize("op", ["sort", "cumsum"])
def test_a_shapeless_recording_of_an_empty_array_serves_no_other(op):
    compiled = mx.compile(lambda x: getattr(mx, op)(x, 0), shapeless=True)
    for values in ([], [3, 1], [5, 4, 2]):
        assert compiled(mx.array(values, mx.int32)).tolist() == getattr(np, op)(values).tolist()
