"""Partitions and top k of long rows, which every device must give in the same order."""

import math

import mlx_like.core as mx
import numpy as np
import pytest

from op_cases.case import DTYPES, WIDTHS, Random, to_numpy, to_ours, widened

pytestmark = pytest.mark.usefixtures("device")

ODD_NUMBERS = [math.nan, 0.0, -0.0, math.inf, -math.nan, 1.0, 0.0, -math.inf, -0.0, -1.0]


def assert_selects(x, values, count):
    """At either end the selected elements are those of a sort, and the others stay in order."""
    order = np.argsort(values, kind="stable")
    first = np.concatenate([order[:, :count], np.sort(order[:, count:])], 1)
    last = np.concatenate([np.sort(order[:, :-count]), order[:, -count:]], 1)
    for kth, wanted in [(count - 1, first), (-count, last)]:
        np.testing.assert_array_equal(mx.argpartition(x, kth), wanted)
        assert_same_elements(mx.partition(x, kth), np.take_along_axis(values, wanted, 1))
    assert_same_elements(mx.topk(x, count), np.take_along_axis(values, order[:, -count:], 1))


def assert_same_elements(result, wanted):
    result = to_numpy(result)
    np.testing.assert_array_equal(result, wanted)
    zeros = wanted == 0
    np.testing.assert_array_equal(np.signbit(result.real[zeros]), np.signbit(wanted.real[zeros]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_selected_from(dtype):
    assert_selects(*Random((2, 1500), dtype, low=-100, high=100).make(np.random.default_rng(0)), 9)


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize(
    ("length", "count"), [(1025, 1), (8192, 2048), (8193, 192), (20_000, 193), (150_000, 2048)]
)
def test_rows_of_one_or_several_rounds_are_selected_from(length, count, dtype):
    reach = 2**62 if dtype == "int64" else 250
    drawn = Random((2, length), dtype, low=-reach, high=reach)
    assert_selects(*drawn.make(np.random.default_rng(1)), count)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("count", [3, 1200])
def test_ties_go_by_position(count, dtype):
    length = 17_000
    rows = [
        np.zeros(length),
        np.resize([0.0, -0.0], length),
        np.full(length, math.nan),
        np.resize(ODD_NUMBERS, length),
        np.where(np.arange(length) % 9001 == 5, 1, -math.inf),
        np.arange(length) // 7,
        -np.arange(length),
    ]
    values = widened(rows, dtype)
    assert_selects(to_ours(values, dtype), values, count)


@pytest.mark.parametrize("kth", [0, 374, 375, 750, 1124, 1125, 1499])
def test_a_long_axis_of_a_view_is_split_at_any_place(kth):
    x, values = Random((1500, 3), view="strided").make(np.random.default_rng(2))
    ascending = np.sort(values, 0)
    result = np.array(mx.partition(x, kth, 0))
    np.testing.assert_array_equal(result, mx.take_along_axis(x, mx.argpartition(x, kth, 0), 0))
    np.testing.assert_array_equal(np.sort(result[:kth], 0), ascending[:kth])
    np.testing.assert_array_equal(result[kth], ascending[kth])
    np.testing.assert_array_equal(np.sort(result[kth:], 0), ascending[kth:])
    np.testing.assert_array_equal(mx.topk(x, kth, 0), ascending[1500 - kth :])


def test_a_shapeless_function_selects_from_rows_of_any_length():
    largest = mx.compile(lambda x: mx.topk(x, 3), shapeless=True)
    for length in (2000, 5, 30_000, 3):
        assert largest(mx.arange(length)).tolist() == list(range(length - 3, length))
