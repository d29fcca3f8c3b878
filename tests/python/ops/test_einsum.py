"""Einstein summation, strided views, windows and their kin, against NumPy."""

import math
import random

import mlx_like.core as mx
import numpy as np
import pytest

from op_cases.case import DTYPES, Accuracy, assert_matches, to_ours

pytestmark = pytest.mark.usefixtures("device")


def whole_numbers(shape, seed=0):
    """Small enough that sums of their products are exact."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("bA", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("ijiji->ji", [(2, 3, 2, 3, 2)]),
        ("i, j -> ji", [(2,), (3,)]),
        (",i->i", [(), (3,)]),
        ("...ij,...jk->...ik", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...j,j", [(2, 5, 4, 3), (3,)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("ij,jk->ik", [(2, 0), (0, 4)]),
        ("ij,jk->ki", [(0, 2), (2, 1)]),
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ab,bc,cd,da->", [(2, 3), (3, 4), (4, 5), (5, 2)]),
        ("ax,bx,cxy->cab", [(2, 3), (4, 3), (5, 3, 2)]),
    ],
)
def test_einsum_gives_what_numpy_gives(subscripts, shapes, dtype):
    operands = [whole_numbers(shape, seed) for seed, shape in enumerate(shapes)]
    result = mx.einsum(subscripts, *(to_ours(np.asarray(x), dtype) for x in operands))
    assert_matches(result, np.einsum(subscripts, *operands), dtype)


def test_random_equations_give_what_numpy_gives():
    rng = random.Random(0)
    for seed in range(20):
        extents = {letter: rng.randint(1, 3) for letter in "abcde"}
        terms = ["".join(rng.choices("abcde", k=rng.randint(0, 3))) for _ in range(4)]
        used = sorted(set("".join(terms)))
        text = ",".join(terms) + "->" + "".join(rng.sample(used, rng.randint(0, len(used))))
        operands = [whole_numbers([extents[letter] for letter in term], seed) for term in terms]
        result = mx.einsum(text, *map(mx.array, operands))
        assert_matches(result, np.einsum(text, *operands), "float32")


def test_the_path_contracts_the_vector_first():
    matrix, vector = mx.ones((50, 50)), mx.ones(50)
    path, text = mx.einsum_path("ij,jk,k", matrix, matrix, vector)
    assert path == [(1, 2), (0, 1)]
    assert "2500 terms" in text


@pytest.mark.parametrize(
    "subscripts", ["ij", "i,jk", "ij,ij", "ii,jk", "ij,jk->x", "ij,jk->ii", "i1,jk", "i..j,jk"]
)
def test_bad_subscripts_are_refused(subscripts):
    with pytest.raises(ValueError, match=r"^\[einsum\]"):
        mx.einsum(subscripts, mx.ones((2, 3)), mx.ones((3, 4)))


def test_as_strided_and_its_gradient_follow_the_positions():
    rng = random.Random(0)
    values = np.arange(48, dtype=np.float32).reshape(4, 12)
    for _ in range(60):
        shape = [rng.randint(1, 4) for _ in range(rng.randint(0, 3))]
        strides = [rng.choice([0, 1, 1, 2, 3, 4, 12, -1, -4]) for _ in shape]
        offset = rng.choice([0, 0, 4, 13, 47])
        positions = offset + np.tensordot(strides, np.indices(shape), 1).astype(int)

        def strided(x, form=(shape, strides, offset)):
            return mx.as_strided(x.T, *form)

        x = mx.array(values)
        if positions.min() < 0 or positions.max() >= values.size:
            with pytest.raises(ValueError, match=r"^\[as_strided\].*outside"):
                strided(x)
            continue
        assert_matches(strided(x), values.T.ravel()[positions], "float32")
        uses = np.bincount(positions.ravel(), minlength=48).reshape(12, 4).T
        assert_matches(mx.grad(lambda x: strided(x).sum())(x), uses, "float32")


def test_windows_that_do_not_overlap_are_a_view(counted):
    x = mx.arange(2 * 8 * 3).reshape(2, 8, 3)
    mx.eval(x)
    windows = mx.as_strided(x, (2, 4, 2, 3), (24, 6, 3, 1))
    assert counted(windows)["kernels"] == 0
    assert windows.tolist() == x.reshape(2, 4, 2, 3).tolist()
    assert mx.as_strided(x, (2, 2)).tolist() == [[0, 1], [2, 3]]
    assert mx.as_strided(x, (0, 2), (99, 99)).shape == (0, 2)


@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hanning"])
@pytest.mark.parametrize("count", [-1, 0, 1, 2, 7, 400])
def test_a_window_is_numpys(name, count):
    assert_matches(getattr(mx, name)(count), getattr(np, name)(count), "float32", Accuracy.SUM)


@pytest.mark.parametrize("dtype", DTYPES)
def test_counts_and_differences_are_numpys(dtype):
    values = np.abs(whole_numbers((3, 5))).cumsum(0) * (np.arange(5) != 2)
    values = values != 0 if dtype == "bool" else values
    x = to_ours(values, dtype)
    assert_matches(mx.count_nonzero(x), np.count_nonzero(values), "int32")
    counts = np.count_nonzero(values, -1, keepdims=True)
    assert_matches(mx.count_nonzero(x, -1, keepdims=True), counts, "int32")
    for order in (0, 1, 4):
        assert_matches(mx.diff(x, order, -2), np.diff(values, order, -2), dtype)


def test_the_named_products_are_numpys():
    a, b = whole_numbers((2, 3)) + 1j * whole_numbers((2, 3), 1), whole_numbers((4, 1, 3), 2)
    x, y = mx.array(a), mx.array(b)
    assert_matches(mx.vecdot(x, y), (a.conj() * b).sum(-1), "complex64")
    assert_matches(mx.vecdot(x, x[:, 0], axis=0), a.conj().T @ a[:, 0], "complex64")
    assert_matches(mx.kron(x, y), np.kron(a, b), "complex64")
    assert_matches(mx.matrix_transpose(y), b.swapaxes(1, 2), "float32")
    assert_matches(x.mT, a.T, "complex64")
    with pytest.raises(ValueError, match=r"^\[vecdot\]"):
        mx.vecdot(x, y, axis=0)


@pytest.mark.parametrize("base", [1, 12, 20, 28])
@pytest.mark.parametrize("power", [1, 2, 128])
def test_the_hadamard_transform_extends_an_orthogonal_matrix_of_signs(base, power):
    signs = np.array(mx.hadamard_transform(mx.eye(base), scale=1))
    np.testing.assert_array_equal(np.abs(signs), 1)
    np.testing.assert_array_equal(signs @ signs.T, base * np.eye(base))
    sylvester = np.ones((1, 1))
    while len(sylvester) < power:
        sylvester = np.kron([[1, 1], [1, -1]], sylvester)
    values = whole_numbers((3, base, power))
    expected = (signs.T @ values @ sylvester).reshape(3, -1) / math.sqrt(base * power)
    result = mx.hadamard_transform(mx.array(values).reshape(3, -1))
    assert_matches(result, expected, "float32", Accuracy.SUM)


@pytest.mark.parametrize("extent", [0, 3, 6, 36])
def test_the_hadamard_transform_refuses_other_extents(extent):
    with pytest.raises(ValueError, match=r"^\[hadamard_transform\]"):
        mx.hadamard_transform(mx.ones(extent))
