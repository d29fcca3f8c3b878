"""Running sums, products and extremes, against NumPy."""

import math

import mlx_like.core as mx
import numpy as np
import pytest

from op_cases.case import DTYPES, INEXACT, VIEWS, Random, our_dtype, to_numpy, to_ours, widened

pytestmark = pytest.mark.usefixtures("device")

SCANS = {
    "cumsum": (np.add, 0),
    "cumprod": (np.multiply, 1),
    "cummax": (np.maximum, -np.inf),
    "cummin": (np.minimum, np.inf),
    "logcumsumexp": (np.logaddexp, -np.inf),
}
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float64": 1e-12}
WAYS = [
    pytest.param({"reverse": reverse, "inclusive": inclusive}, id=f"{reverse=}, {inclusive=}")
    for reverse in (False, True)
    for inclusive in (True, False)
]
# On a GPU these take part of a warp, a warp, several, several blocks, and each cut of columns.
CUTS = [
    *(((5, length), -1) for length in (1, 3, 8, 37, 256, 1000, 1025, 4096)),
    ((300, 6), 1),
    ((8192 * 2,), 0),
    ((2, 8192 * 2 + 5), 1),
    ((3, 70), 0),
    ((2, 45, 33), -2),
    ((700, 300), 0),
    ((9000, 3), 0),
]


def expected(name, values, axis, reverse=False, inclusive=True):
    function, identity = SCANS[name]
    rows = np.moveaxis(values, axis, -1)[..., :: -1 if reverse else 1]
    totals = function.accumulate(rows, axis=-1, dtype=rows.dtype)
    if not inclusive:
        totals = np.concatenate([np.full_like(rows[..., :1], identity), totals[..., :-1]], -1)
    return np.moveaxis(totals[..., :: -1 if reverse else 1], -1, axis)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", SCANS)
def test_a_scan_gives_what_numpy_gives(name, dtype):
    x, values = Random((3, 21), dtype, low=-2, high=3).make(np.random.default_rng(0))
    result_dtype = dtype
    if name == "logcumsumexp" and dtype not in INEXACT:
        result_dtype = "float32"
    if (name, dtype) == ("cumsum", "bool"):
        result_dtype = "int32"
    values = widened(values, result_dtype)
    result = getattr(mx, name)(x, -1)
    assert result.dtype == our_dtype(result_dtype)
    tolerance = TOLERANCES.get(result_dtype, 1e-5)
    if (name, dtype) == ("logcumsumexp", "complex64"):
        np.testing.assert_allclose(np.exp(to_numpy(result)), np.exp(values).cumsum(-1), rtol=1e-4)
    elif result_dtype in INEXACT:
        wanted = expected(name, values, -1)
        np.testing.assert_allclose(to_numpy(result), wanted, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(to_numpy(result), expected(name, values, -1))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("shape", "axis"), CUTS, ids=str)
def test_a_sum_runs_either_way_along_any_axis(shape, axis, way):
    x, values = Random(shape, "int32", low=-99, high=99).make(np.random.default_rng(1))
    np.testing.assert_array_equal(
        mx.cumsum(x, axis, **way), expected("cumsum", values, axis, **way)
    )


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "int64"])
@pytest.mark.parametrize(("shape", "axis"), [((2, 20_000), 1), ((3, 1001), 1), ((900, 40), 0)])
def test_elements_of_any_width_cross_the_cuts(shape, axis, dtype):
    values = np.random.default_rng(2).integers(-1, 2, shape)
    result = mx.cumsum(to_ours(values, dtype), axis, reverse=True)
    wanted = widened(expected("cumsum", values, axis, reverse=True), dtype)
    np.testing.assert_array_equal(to_numpy(result), wanted)


@pytest.mark.parametrize("name", SCANS)
@pytest.mark.parametrize("axis", [0, 1])
def test_an_exclusive_scan_starts_with_the_identity(name, axis):
    x, values = Random((4, 5)).make(np.random.default_rng(3))
    result = getattr(x, name)(axis, inclusive=False)
    wanted = expected(name, values, axis, inclusive=False)
    np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("view", VIEWS)
def test_a_scan_reads_views(view):
    x, values = Random((6, 19), "int32", view).make(np.random.default_rng(4))
    mx.eval(x)
    for axis in (0, 1, None):
        np.testing.assert_array_equal(mx.cumsum(x, axis), np.cumsum(values, axis))


def test_a_long_sum_is_accurate_and_repeats_bit_for_bit():
    x, values = Random((8192 * 35 + 1,), low=0).make(np.random.default_rng(5))
    first = np.array(mx.cumsum(x))
    np.testing.assert_allclose(first, values.cumsum(), rtol=2e-6)
    np.testing.assert_array_equal(mx.cumsum(x), first)


def test_halves_accumulate_in_float32():
    assert mx.cumsum(mx.ones(4096, mx.bfloat16))[-1].item() == 4096


@pytest.mark.parametrize("name", ["cummax", "cummin", "logcumsumexp"])
def test_a_nan_spoils_what_follows_it(name):
    result = getattr(mx, name)(mx.array([1, math.nan, 3, 0]))
    np.testing.assert_array_equal(result, [1, math.nan, math.nan, math.nan])


def test_logcumsumexp_takes_infinities_and_does_not_overflow():
    result = mx.logcumsumexp(mx.array([-math.inf, -math.inf, 1000, 1000, math.inf, math.inf]))
    wanted = [-math.inf, -math.inf, 1000, 1000 + math.log(2), math.inf, math.inf]
    np.testing.assert_allclose(result, wanted, rtol=1e-6)


def test_a_dtype_converts_before_the_scan():
    assert mx.cumulative_sum(mx.array([0.6, 1.6]), dtype=mx.int32).tolist() == [0, 1]
    assert mx.cumulative_prod(mx.array([99, 99], mx.int8), dtype=mx.int32).tolist() == [99, 9801]


def test_empty_arrays_scalars_and_bad_axes():
    empty = mx.cumsum(mx.zeros((0, 3), mx.bool_), 0)
    assert (empty.shape, empty.dtype) == ((0, 3), mx.int32)
    assert mx.cummax(mx.array(2)).tolist() == [2]
    with pytest.raises(IndexError, match=r"\[cumprod\]"):
        mx.cumprod(mx.ones((2, 3)), 2)
