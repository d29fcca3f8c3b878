"""unique and minmax, against NumPy."""

import mlx_like.core as mx
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "complex64"])
@pytest.mark.parametrize("shape", [(), (1,), (7, 300)], ids=str)
def test_distinct_elements_come_with_their_places_and_counts(dtype, shape):
    a = np.asarray(np.random.default_rng(0).integers(0, 50, shape)).astype(dtype)
    expected = np.unique(a, True, True, True)
    ours = mx.unique(mx.array(a), len(expected[0]), True, True, True)
    for got, wanted in zip(ours, expected, strict=True):
        assert got.tolist() == wanted.tolist()


def test_the_size_cuts_or_pads():
    a = mx.array([3, 1, 2, 2])
    assert [r.tolist() for r in mx.unique(a, 2, False, True, True)] == [
        [1, 2],
        [1, 0, 1, 1],
        [1, 2],
    ]
    assert mx.unique(a, 5).tolist() == [1, 2, 3, 1, 1]
    values, counts = mx.unique(a, 4, return_counts=True, fill_value=9)
    assert (values.tolist(), counts.tolist()) == ([1, 2, 3, 9], [1, 2, 1, 0])
    assert mx.unique(a[:0], 2, fill_value=7).tolist() == [7, 7]
    assert mx.unique(mx.array([mx.nan, mx.nan]), 2, return_counts=True)[1].tolist() == [1, 1]


def test_a_bad_argument_is_named():
    for a, size, fill, cause in [
        (0, 1, None, "empty"),
        (2, -1, 0, "size is -1"),
        (2, 1, [1, 2], "one"),
    ]:
        with pytest.raises(ValueError, match=cause):
            mx.unique(mx.ones(a), size, fill_value=fill)


def test_minmax_gives_both_extremes():
    a = mx.array([[1, -5], [7, 2]])
    assert [r.item() for r in mx.minmax(a)] == [-5, 7]
    assert [r.tolist() for r in mx.minmax(a, 1, keepdims=True)] == [[[-5], [2]], [[1], [7]]]
