"""Scatters of many updates, whose indices repeat in every degree."""

import mlx_like.core as mx
import numpy as np
import pytest

from op_cases.case import WIDTHS, to_numpy, to_ours, widened

pytestmark = pytest.mark.usefixtures("device")

# Updates, rows and columns. Between them they take each way to sort and each depth of subtotals.
SHAPES = [
    (257, 2, 1),
    (1000, 3, 8),
    (1025, 9000, 3),
    (3000, 100, 264),
    (9000, 1, 1),
    (20_000, 300, 16),
    (70_000, 16, 1),
    (70_000, 600_000, 1),
    (70_000, 1000, 8),
    (300_000, 300, 1),
]


def drawn_rows(rng, count, height):
    """Half are spread evenly, and half crowd into a few rows."""
    crowded = height - 1 - (rng.geometric(0.7, count) - 1) % height
    return np.where(rng.integers(2, size=count), crowded, rng.integers(height, size=count))


def assert_combines(name, ufunc, dtype, shape, draw):
    count, height, width = shape
    rng = np.random.default_rng(0)
    rows = drawn_rows(rng, count, height)
    target, updates = (widened(draw(rng, (n, width)), dtype) for n in (height, count))
    result = getattr(to_ours(target, dtype).at[mx.array(rows)], name)(to_ours(updates, dtype))
    ufunc.at(target, rows, updates)
    np.testing.assert_array_equal(to_numpy(result), widened(target, dtype))


def small_integers(rng, shape):
    """Their sums are exact in any order."""
    return rng.integers(-8, 9, shape)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_each_update_is_added_once(shape, dtype):
    assert_combines("add", np.add, dtype, shape, small_integers)


@pytest.mark.parametrize(
    ("name", "dtype", "draw"),
    [
        ("add", "uint8", small_integers),
        ("add", "complex64", lambda *given: small_integers(*given) + 1j * small_integers(*given)),
        ("multiply", "int64", lambda rng, shape: 2 * small_integers(rng, shape) + 1),
        ("maximum", "int32", lambda rng, shape: rng.integers(-(2**31), 2**31, shape)),
        ("minimum", "float16", lambda rng, shape: rng.normal(size=shape)),
    ],
)
def test_other_combinations_take_every_update(name, dtype, draw):
    for shape in [(9000, 40, 8), (70_000, 16, 1)]:
        assert_combines(name, getattr(np, name), dtype, shape, draw)


@pytest.mark.parametrize("dtype", WIDTHS)
def test_in_an_assignment_the_last_update_wins(dtype):
    rng = np.random.default_rng(1)
    for count, height, width in SHAPES:
        rows = drawn_rows(rng, count, height)
        target, updates = (rng.integers(0, 250, (n, width)) for n in (height, count))
        result = to_ours(target, dtype)
        result[mx.array(rows)] = to_ours(updates, dtype)
        last = np.full(height, -1)
        np.maximum.at(last, rows, np.arange(count))
        wanted = np.where(last[:, None] < 0, target, updates[last])
        np.testing.assert_array_equal(to_numpy(result), wanted)


def test_updates_may_begin_at_any_element():
    rows, values = np.arange(2000) % 3, np.arange(16_001, dtype=np.float32) % 11
    stored = mx.array(values)
    mx.eval(stored)
    result = mx.zeros((3, 8)).at[mx.array(rows)].add(stored[1:].reshape(-1, 8))
    wanted = [values[1:].reshape(-1, 8)[rows == row].sum(0) for row in range(3)]
    np.testing.assert_array_equal(result, wanted)


def test_zeros_keep_their_sign_and_a_nan_spreads_to_its_row_alone():
    updates = np.full(4000, -0.0, np.float32)
    updates[2001] = np.nan
    for name in ("add", "maximum"):
        result = getattr(mx.full(2, -0.0).at[mx.arange(4000) % 2], name)(mx.array(updates))
        assert str(result.tolist()) == "[-0.0, nan]"


@pytest.mark.parametrize("shape", [(20_000, 300, 16), (300_000, 300, 1)], ids=str)
def test_sums_repeat_bit_for_bit(shape):
    count, height, width = shape
    rng = np.random.default_rng(2)
    rows, updates = drawn_rows(rng, count, height), rng.normal(size=(count, width))
    where, values = mx.array(rows), to_ours(updates, "float32")
    # Arithmetic on either side makes enough steps for the later runs to be replayed.
    sums = [np.array(-mx.zeros((height, width)).at[where].add(-values)) for _ in range(6)]
    assert len({each.tobytes() for each in sums}) == 1
    wanted = np.zeros((height, width))
    np.add.at(wanted, rows, updates)
    np.testing.assert_allclose(sums[0], wanted, rtol=1e-4, atol=1e-2)
