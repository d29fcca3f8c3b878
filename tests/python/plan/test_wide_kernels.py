"""Fused kernels that are large enough for vectors, on rows that vectors do not divide."""

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import needs_cuda

pytestmark = pytest.mark.usefixtures("gpu")
DTYPES = pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float32], ids=str)
WIDTHS = pytest.mark.parametrize("width", [257, 1002, 4097, 20003])


def integers(*shape, dtype):
    """So small that sums of them are exact in any order."""
    x = mx.array(np.random.default_rng(shape).integers(-4, 5, shape, np.int8)).astype(dtype)
    mx.eval(x)
    return x


def rows_of(width, dtype):
    return integers((1 << 20) // width + 3, width, dtype=dtype)


def check(function, *inputs):
    with mx.stream(mx.cpu):
        expected = function(*inputs)
    actual = function(*inputs)
    mx.eval(actual)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(*(np.array(x.astype(mx.float32)) for x in (ours, theirs)))


@DTYPES
@WIDTHS
def test_rows_are_reduced(width, dtype):
    x = rows_of(width, dtype)
    x[::3, -1], x[1::3, 0] = 9, 9
    mx.eval(x)
    check(lambda x: [x.astype(mx.float32).sum(-1), x.argmax(-1)], x)


@DTYPES
@WIDTHS
def test_rows_are_swept_again(width, dtype):
    def centre(x, weight):
        total = x.astype(mx.float32).sum(-1, keepdims=True)
        return [(x - total.astype(dtype)) * weight]

    check(centre, rows_of(width, dtype), integers(width, dtype=dtype))


@pytest.mark.parametrize("dtype", [mx.int8, mx.bfloat16, mx.float32, mx.int64], ids=str)
@pytest.mark.parametrize("width", [515, 4097])
def test_operands_start_anywhere(width, dtype):
    x, row = rows_of(width + 2, dtype), integers(width, dtype=dtype)
    check(lambda x, row: [x[:, 2:] - x[:, 1:-1] + row], x, row)
    check(lambda x: [mx.concatenate([x[:, :3], x[::-1] + 1], 1)], x)


@DTYPES
def test_rows_of_odd_width_are_gathered(dtype):
    places = mx.arange(1400) * 7 % 10
    check(lambda table: [table[places] + 1], integers(10, 771, dtype=dtype))


@DTYPES
@pytest.mark.parametrize("experts", [4, 7])
def test_gathered_rows_are_weighed_and_summed_in_one_kernel(counted, experts, dtype):
    def combine(y, order, scores, residual):
        unsorted = y[order].reshape(*scores.shape, -1)
        return [residual + (unsorted * scores[..., None]).sum(-2)]

    order = mx.array(np.random.default_rng(0).permutation(300 * experts).astype(np.uint32))
    inputs = [
        integers(300 * experts, 1024, dtype=dtype),
        order,
        integers(300, experts, dtype=dtype),
        integers(300, 1024, dtype=dtype),
    ]
    assert counted(combine(*inputs))["kernels"] == 1
    check(combine, *inputs)


@needs_cuda
@DTYPES
@pytest.mark.parametrize("width", [768, 3072, 6144])
def test_weighed_rows_of_three_vectors_a_thread_are_swept_again(width, dtype):
    def centre(x, weight):
        total = x.astype(mx.float32).sum(-1, keepdims=True)
        return [((x - total) * weight).astype(dtype)]

    check(centre, integers(2051, width, dtype=dtype), integers(width, dtype=dtype))


@needs_cuda
def test_a_maximum_passes_on_a_nan_or_an_infinity_anywhere_in_a_row():
    x = rows_of(4097, mx.float32)
    x[0, 0], x[1, 4096], x[2, 2000], x[3], x[4, 77] = np.nan, np.nan, np.nan, -np.inf, np.inf
    mx.eval(x)
    check(lambda x: [x.max(-1), x.max(0), x[3:].max()], x)
