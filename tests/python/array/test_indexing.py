"""Subscripts, item assignment and `.at`, against NumPy."""

import random

import mlx_like.core as mx
import numpy as np
import pytest

SHAPE = (3, 4, 2, 5)
SOURCE = np.arange(np.prod(SHAPE), dtype=np.float32).reshape(SHAPE)


def random_item(rng, extent):
    kind = rng.choice(["int", "slice", "slice", "array"])
    if kind == "int":
        return rng.randrange(-extent, extent)
    if kind == "slice":
        bounds = [None, None, *range(-extent - 1, extent + 2)]
        return slice(rng.choice(bounds), rng.choice(bounds), rng.choice([None, 1, 2, -1, -3]))
    shape = rng.choice([(2,), (3, 1), (1,)])
    return np.reshape([rng.randrange(-extent, extent) for _ in range(np.prod(shape))], shape)


def random_subscripts(seed, count=60):
    """Pairs of one subscript: for NumPy, and with its index arrays in any form that we take."""
    rng = random.Random(seed)
    forms = [mx.array, np.ndarray.tolist, np.asarray]
    for _ in range(count):
        front = rng.randint(0, len(SHAPE))
        items = [random_item(rng, extent) for extent in SHAPE[:front]]
        if rng.random() < 0.5:
            back = rng.randint(front, len(SHAPE))
            items += [..., *(random_item(rng, extent) for extent in SHAPE[back:])]
        for _ in range(rng.choice([0, 0, 1, 2])):
            items.insert(rng.randint(0, len(items)), None)
        ours = [rng.choice(forms)(i) if isinstance(i, np.ndarray) else i for i in items]
        yield tuple(items), tuple(ours)


def values_like(selected, seed):
    """Small whole numbers, of a shape that broadcasts to the selection's."""
    rng = np.random.default_rng(seed)
    shape = np.shape(selected)[rng.choice([0, 0, 1, 9]) :]
    shape = [1 if rng.random() < 0.2 else extent for extent in shape]
    return rng.choice(np.float32([-2, 1, 2, 4]), shape)


def assert_same(x, expected, subscript=None):
    np.testing.assert_array_equal(np.array(x), expected, strict=True, err_msg=str(subscript))


def test_random_subscripts_read_what_numpy_reads(device):
    for theirs, ours in random_subscripts(0, 150):
        assert_same(mx.array(SOURCE)[ours], SOURCE[theirs], theirs)


def test_random_assignments_write_what_numpy_writes(device):
    for seed, (theirs, ours) in enumerate(random_subscripts(1, 150)):
        x, expected, values = mx.array(SOURCE), SOURCE.copy(), values_like(SOURCE[theirs], seed)
        x[ours] = mx.array(values)
        expected[theirs] = values
        assert_same(x, expected, theirs)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "maximum", "minimum"])
def test_at_applies_every_duplicate_and_leaves_the_array(device, name):
    x = mx.array(SOURCE)
    for seed, (theirs, ours) in enumerate(random_subscripts(2, 25)):
        expected, values = SOURCE.copy(), values_like(SOURCE[theirs], seed)
        positions = SOURCE[theirs].astype(int)
        spread = np.broadcast_to(values, np.shape(positions))
        getattr(np, name).at(expected.reshape(-1), np.ravel(positions), spread.ravel())
        assert_same(getattr(x.at[ours], name)(mx.array(values)), expected, theirs)
    assert_same(x, SOURCE)


def test_huge_bounds_and_steps_are_clamped(device):
    x, values = mx.arange(4), [0, 1, 2, 3]
    for cut in (slice(-(2**70), 2**70), slice(None, None, 2**70), slice(None, None, -(2**70))):
        assert x[cut].tolist() == values[cut]


def test_other_integers_and_empty_lists_index(device):
    x = mx.arange(6).reshape(2, 3)
    assert x[np.int64(1), mx.array(2, mx.uint8)].item() == 5
    assert x[0, mx.array(1) :].tolist() == [1, 2]
    assert x[[]].shape == (0, 3)


@pytest.mark.parametrize("index", [3, -4, 2**70, [0, 3], np.array([-4]), np.uint64([2**64 - 1])])
def test_an_index_on_the_host_is_checked_at_once(index):
    x = mx.zeros((2, 3))
    with pytest.raises(IndexError, match=r"\[getitem\].*axis 1, whose extent is 3"):
        x[:, index]
    with pytest.raises(IndexError, match=r"\[setitem\]"):
        x[:, index] = 1


def test_an_index_array_is_checked_when_the_result_is_read(device):
    picked = mx.zeros(3)[mx.array([3])]
    with pytest.raises(IndexError):
        picked.tolist()


@pytest.mark.parametrize(
    ("index", "error"),
    [
        ((0, 0, 0), IndexError),
        ((..., ...), IndexError),
        (0.5, TypeError),
        ("a", TypeError),
        (True, TypeError),
        (slice(0.5), TypeError),
        (slice(None, None, 0), ValueError),
        ([0.5], ValueError),
        (([True, False], 0), ValueError),
        (([0, 1], [0, 1, 2]), ValueError),
    ],
)
def test_a_bad_subscript_is_named(index, error):
    with pytest.raises(error, match=r"^\[getitem\]"):
        mx.zeros((2, 3))[index]


def test_assignment_converts_values_and_checks_them(device):
    x = mx.zeros((2, 3), mx.int8)
    x[0] = 1.7
    x[1] = [[[4, 5, 6]]]
    x[1, 1:] += 1
    with pytest.raises(ValueError, match=r"\[setitem\].*\(2,\).*\(3,\)"):
        x[0] = mx.ones(2)
    with pytest.raises(ValueError, match=r"\[setitem\].*int8"):
        x[0] = 128
    with pytest.raises(TypeError, match="deleted"):
        del x[0]
    assert (x.dtype, x.tolist()) == (mx.int8, [[1, 1, 1], [4, 6, 7]])


def test_assignment_reaches_aliases_but_not_earlier_slices(device):
    x = mx.arange(4) + 0
    mx.eval(x)
    alias, earlier = x, x[:2]
    x[1:] = x[:-1]
    assert (alias.tolist(), earlier.tolist()) == ([0, 0, 1, 2], [0, 1])


def test_assigning_to_a_cache_writes_in_place(device):
    cache, row = mx.contiguous(mx.zeros((2, 64, 8)) + 1), mx.array(np.zeros((2, 1, 8)))
    mx.eval(cache)
    before = mx.counters()["in_place_updates"]
    for position in range(3):
        cache[..., position : position + 1, :] = row
        mx.eval(cache)
    assert mx.counters()["in_place_updates"] - before == 3
    assert cache.sum().item() == 2 * 61 * 8


@pytest.mark.parametrize("rank", [1, 2, 4])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_mask_assigns_one_value_or_one_for_each_true_place(device, rank, share):
    mask = np.random.default_rng(rank).random(SHAPE[:rank]) < share
    for values in (np.float32(-1), -SOURCE[(0,) * rank], -SOURCE[mask]):
        x, expected = mx.array(SOURCE), SOURCE.copy()
        x[mx.array(mask)] = mx.array(values)
        expected[mask] = values
        assert_same(x, expected)


def test_a_mask_must_match_and_have_enough_values(device):
    x = mx.zeros(3)
    with pytest.raises(IndexError, match=r"\[setitem\].*\(2,\)"):
        x[[True, False]] = 1
    x[[True, True, True]] = mx.ones(2)
    with pytest.raises(IndexError):
        x.tolist()


def test_gradients_pass_through_subscripts_and_assignment(device):
    def loss(x):
        x[0] = 5 * x[1]
        x *= 2
        return x[[0, 2, 2]].sum()

    x = mx.ones(3)
    assert mx.grad(loss)(x).tolist() == [0, 10, 4]
    assert x.tolist() == [1, 1, 1]


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("start", [-1, -2, -4, 3])
def test_a_dynamic_slice_does_not_wrap_round(start):
    x, corner = mx.arange(4), mx.array([start])
    with pytest.raises(IndexError, match="out of range"):
        mx.slice(x, corner, [0], [2]).tolist()
    with pytest.raises(IndexError, match="out of range"):
        mx.slice_update(x, mx.array([7, 8]), corner, [0]).tolist()


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    "subscript",
    [
        lambda i: np.s_[:, :, i],
        lambda i: np.s_[..., i],
        lambda i: np.s_[:, i, :, i[::-1]],
        lambda i: np.s_[i[:, None], :, i],
    ],
    ids=["inner", "last", "two apart", "broadcast"],
)
def test_index_arrays_on_later_axes_assign_in_place(counted, subscript):
    expected = np.zeros((3, 4, 64, 64), np.float32)
    x = mx.array(expected) + 0
    mx.eval(x)
    for indices in ([0, 2], [-1, 1], [1, 1]):
        where = subscript(np.array(indices))
        values = np.random.default_rng(0).random(expected[where].shape, np.float32)
        expected[where] = values
        x[subscript(mx.array(indices))] = mx.array(values)
        assert counted(x)["in_place_updates"] == 1
    np.testing.assert_array_equal(np.array(x), expected)


@pytest.mark.usefixtures("device")
def test_an_update_at_an_array_repeats_along_the_axes_that_it_lacks():
    x, row, one = mx.zeros((2, 3), mx.int32), mx.array([7, 8]), mx.array([1])
    assert mx.slice_update(x, row, one, [1]).tolist() == [[0, 7, 8], [0, 7, 8]]
    assert mx.slice_update(x, row, one, [0]).tolist() == [[0, 0, 0], [7, 8, 0]]
