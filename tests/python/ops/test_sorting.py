"""Sorts, and what is made of them, against NumPy."""

import math

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import needs_cuda
from op_cases.case import DTYPES, FLOATS, VIEWS, WIDTHS, Random, our_dtype, to_numpy, to_ours

pytestmark = pytest.mark.usefixtures("device")

# A row for each way to sort on a GPU: by counting, in one block, by merging, and in passes.
LENGTHS = (70, 1500, 9000, 70_000)
ODD_NUMBERS = [math.nan, 0.0, -0.0, math.inf, -math.nan, 1.0, 0.0, -math.inf, -0.0, -1.0]


def assert_sorts(x, values, axis=-1):
    order, ascending = mx.argsort(x, axis), mx.sort(x, axis)
    assert (order.dtype, ascending.dtype) == (mx.uint32, x.dtype)
    np.testing.assert_array_equal(order, np.argsort(values, axis, kind="stable"))
    np.testing.assert_array_equal(to_numpy(ascending), np.sort(values, axis))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_sorts_stably(dtype):
    assert_sorts(*Random((3, 70), dtype, low=-100, high=100).make(np.random.default_rng(0)))


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("length", LENGTHS[1:])
def test_long_rows_of_every_width_sort_stably(length, dtype):
    reach = 2**62 if dtype == "int64" else 250
    assert_sorts(*Random((2, length), dtype, low=-reach, high=reach).make(np.random.default_rng(1)))


@pytest.mark.parametrize("length", [1, 2, 8, 32, 33, 256, 1024, 1025, 2048, 2049, 8193, 2**16])
def test_rows_of_few_distinct_keys_sort_stably(length):
    shape = (max(600 // length, 1), length)
    assert_sorts(*Random(shape, "uint32", high=64).make(np.random.default_rng(2)))


@pytest.mark.parametrize("dtype", WIDTHS)
def test_many_rows_sort_stably(dtype):
    rng = np.random.default_rng(9)
    short = [(5000, n) for n in (1, 3, 4, 8, 33)] + [(301, n) for n in (128, 130, 512, 1021, 1024)]
    for shape in [*short, (9, 8192), (9, 8193)]:
        assert_sorts(*Random(shape, dtype, low=-100, high=100).make(rng))


@needs_cuda
@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16, mx.int16, mx.uint16], ids=str)
def test_many_long_rows_of_16_bits_keep_every_bit(dtype):
    rng = np.random.default_rng(4)
    bits = rng.integers(0, 2**16, (9, 40_003), np.uint16)
    bits[1:5] = rng.integers(0xC100, 0xC180, (4, 40_003))
    bits[2, 7], bits[3], bits[4, ::3] = 0, 0x4000, np.resize([0, 0x8000, 0x8000], 13_335)
    x = mx.array(bits).view(dtype)
    order = np.array(mx.argsort(x, stream=mx.cpu))
    np.testing.assert_array_equal(mx.sort(x).view(mx.uint16), np.take_along_axis(bits, order, 1))


@pytest.mark.parametrize("view", VIEWS)
def test_any_axis_of_a_view_sorts(view):
    x, values = Random((4, 5, 6), view=view).make(np.random.default_rng(3))
    mx.eval(x)
    for axis in (0, -2, 2, None):
        assert_sorts(x, values, axis)


@pytest.mark.parametrize(
    ("dtype", "length"), [*((d, 10) for d in FLOATS), *(("float32", n) for n in LENGTHS)]
)
def test_nans_go_last_and_zeros_keep_their_order_and_sign(dtype, length):
    values = np.resize(ODD_NUMBERS, length)
    x = to_ours(values, dtype)
    assert_sorts(x, values)
    numbers = np.sort(values[~np.isnan(values)], kind="stable")
    signs = np.signbit(to_numpy(mx.sort(x)))[: len(numbers)]
    np.testing.assert_array_equal(signs, np.signbit(numbers))


def test_complex_numbers_with_nans_sort_as_in_numpy():
    values = np.array([complex(a, b) for a in ODD_NUMBERS for b in ODD_NUMBERS], np.complex64)
    assert_sorts(mx.array(values), values)


@pytest.mark.parametrize("kth", [0, 3, -1])
@pytest.mark.parametrize("axis", [0, -1])
def test_a_partition_splits_the_elements_at_the_kth(kth, axis):
    x, values = Random((7, 9)).make(np.random.default_rng(4))
    by_positions = mx.take_along_axis(x, mx.argpartition(x, kth, axis), axis)
    for result in (mx.partition(x, kth, axis), by_positions):
        rows = np.moveaxis(np.array(result), axis, 0)
        assert (rows[:kth] <= rows[kth]).all()
        assert (rows[kth:] >= rows[kth]).all()
        np.testing.assert_array_equal(np.sort(result, axis), np.sort(values, axis))


@pytest.mark.parametrize("k", [0, 2, 7])
@pytest.mark.parametrize("axis", [0, -1, None])
def test_topk_gives_the_largest(k, axis):
    x, values = Random((7, 9)).make(np.random.default_rng(5))
    wanted = np.sort(values, axis).take(np.arange(-k, 0), axis)
    np.testing.assert_array_equal(np.sort(mx.topk(x, k, axis), axis), wanted)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), (2, 1), ()])
@pytest.mark.parametrize("keepdims", [False, True])
def test_a_median_is_numpys(axis, keepdims):
    x, values = Random((3, 4, 5), first=(math.nan,)).make(np.random.default_rng(6))
    wanted = np.median(values, axis, keepdims=keepdims)
    result = mx.median(x, axis, keepdims)
    assert result.shape == wanted.shape
    np.testing.assert_allclose(result, wanted, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "pair", "result_dtype"),
    [("int8", (126, 127), "float32"), ("float16", (60000, 60064), "float16")],
)
def test_the_mean_of_the_middle_two_does_not_overflow(dtype, pair, result_dtype):
    result = mx.median(mx.array(pair, our_dtype(dtype)))
    assert (result.dtype, result.item()) == (our_dtype(result_dtype), sum(pair) / 2)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize(("length", "count"), [(1, 20), (33, 20), (2000, 20), (100, 400)])
def test_searchsorted_finds_numpys_places(side, dtype, length, count):
    rng = np.random.default_rng(7)
    sequence, values = np.sort(rng.integers(5, 40, length)), rng.integers(0, 45, (3, count))
    places = mx.searchsorted(to_ours(sequence, dtype), to_ours(values, dtype), side)
    assert places.dtype == mx.uint32
    np.testing.assert_array_equal(places, np.searchsorted(sequence, values, side))


def test_searchsorted_promotes_and_puts_nan_last():
    assert mx.searchsorted(mx.array([1, 2, 3]), mx.array(2.5)).item() == 2
    sequence, values = mx.array([1, 2, math.nan]), mx.array([math.nan, 5])
    assert mx.searchsorted(sequence, values).tolist() == [2, 2]
    assert mx.searchsorted(sequence, values, side="right").tolist() == [3, 2]


def test_empty_arrays_need_no_sorting():
    order = mx.argsort(mx.zeros((0, 3)), 0)
    assert (order.shape, order.dtype) == ((0, 3), mx.uint32)
    assert mx.median(mx.zeros((0, 3)), 1).shape == (0,)
    assert mx.searchsorted(mx.zeros(0), mx.ones(2)).tolist() == [0, 0]
    assert mx.random.permutation(0).tolist() == []


def test_a_permutation_shuffles_one_axis_as_its_key_says():
    key = mx.random.key(1)
    order = mx.random.permutation(500, key=key)
    assert order.dtype == mx.uint32
    assert order.tolist() != sorted(order.tolist()) == list(range(500))
    values = np.arange(1000).reshape(2, 500)
    shuffled = mx.random.permutation(mx.array(values), -1, key)
    np.testing.assert_array_equal(shuffled, values[:, np.array(order)])
    assert mx.random.permutation(5, key=key).tolist() == [1, 2, 4, 3, 0]


def test_draws_from_one_distribution_invert_its_running_sum():
    logits, values = Random((1, 20_000)).make(np.random.default_rng(8))
    key = mx.random.key(2)
    fractions = np.array(mx.random.uniform(shape=(1, 50), key=key))
    cdf = np.exp(values[0]).cumsum()
    draws = mx.random.categorical(logits, num_samples=50, key=key)
    np.testing.assert_array_equal(draws, np.searchsorted(cdf, fractions * cdf[-1], "right"))
    assert mx.random.categorical(mx.full((1, 4), math.nan)).item() < 4
    assert mx.random.categorical(mx.zeros((1, 1))).item() == 0


@pytest.mark.parametrize(
    ("op", "arguments", "error"),
    [
        (mx.sort, (mx.array(1),), IndexError),
        (mx.argsort, (mx.ones((2, 3)), 2), IndexError),
        (mx.argsort, (mx.zeros(2**32 + 1),), ValueError),
        (mx.partition, (mx.ones(3), 3), ValueError),
        (mx.argpartition, (mx.ones(3), -4), ValueError),
        (mx.topk, (mx.ones(3), 4), ValueError),
        (mx.topk, (mx.ones(3), -1), ValueError),
        (mx.median, (mx.ones((0, 3)), 0), ValueError),
        (mx.median, (mx.ones((2, 3)), (0, 0)), ValueError),
        (mx.searchsorted, (mx.ones((2, 3)), mx.ones(1)), ValueError),
        (mx.searchsorted, (mx.ones(3), mx.ones(1), "middle"), ValueError),
        (mx.random.permutation, (-1,), ValueError),
        (mx.random.permutation, (mx.array(3),), IndexError),
    ],
)
def test_a_bad_argument_is_refused_by_name(op, arguments, error):
    with pytest.raises(error, match=rf"\[{op.__name__}\]"):
        op(*arguments)
