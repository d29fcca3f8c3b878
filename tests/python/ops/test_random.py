"""Random numbers: their distributions, and that they repeat on every device."""

import math

import mlx_like.core as mx
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("device")

COUNT = 100_001
SHAPE = (COUNT,)
LOGITS = [math.log(p) for p in (0.1, 0.2, 0.7)]

# A draw from a key, with its mean, its variance, and closed bounds.
DISTRIBUTIONS = {
    "uniform": (lambda key: mx.random.uniform(-1, 3, SHAPE, key=key), 1, 4 / 3, (-1, 3)),
    "normal": (lambda key: mx.random.normal(SHAPE, loc=2, scale=3, key=key), 2, 9, (-20, 24)),
    "randint": (lambda key: mx.random.randint(-2, 4, SHAPE, key=key), 0.5, 35 / 12, (-2, 3)),
    "bernoulli": (lambda key: mx.random.bernoulli(0.25, SHAPE, key=key), 0.25, 3 / 16, (0, 1)),
    "gumbel": (lambda key: mx.random.gumbel(SHAPE, key=key), 0.5772, math.pi**2 / 6, (-5, 20)),
    "laplace": (lambda key: mx.random.laplace(SHAPE, key=key), 0, 2, (-20, 20)),
    "truncated_normal": (
        lambda key: mx.random.truncated_normal(-1, 1, SHAPE, key=key),
        0,
        0.2911,
        (-1, 1),
    ),
    "categorical, one row": (
        lambda key: mx.random.categorical(mx.array(LOGITS), num_samples=COUNT, key=key),
        1.6,
        0.44,
        (0, 2),
    ),
    "categorical, many rows": (
        lambda key: mx.random.categorical(mx.broadcast_to(mx.array(LOGITS), (COUNT, 3)), key=key),
        1.6,
        0.44,
        (0, 2),
    ),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_distribution_has_its_moments_and_bounds(name):
    draw, mean, variance, (low, high) = DISTRIBUTIONS[name]
    values = np.array(draw(mx.random.key(7))).astype(np.float64)
    assert values.shape == SHAPE
    assert values.mean() == pytest.approx(mean, abs=4 * math.sqrt(variance / COUNT))
    assert values.var() == pytest.approx(variance, rel=0.03)
    assert low <= values.min() < values.max() <= high


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16, mx.float32], ids=str)
def test_uniform_stays_below_one_and_normal_stays_finite(dtype):
    key = mx.random.key(1)
    assert mx.random.uniform(shape=SHAPE, dtype=dtype, key=key).max().item() < 1
    assert mx.isfinite(mx.random.normal(SHAPE, dtype, key=key)).all().item()


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16, mx.float32], ids=str)
@pytest.mark.parametrize("high", [-3, -1, 1, 1.5])
def test_uniform_reaches_the_number_below_its_end_and_no_further(dtype, high):
    low = high - 4 * float(mx.finfo(dtype).eps)
    drawn = mx.random.uniform(low, high, (2000,), dtype, key=mx.random.key(1))
    bits = mx.int32 if dtype == mx.float32 else mx.int16
    steps = drawn.max().view(bits) - mx.array(high, dtype).view(bits)
    assert steps.item() == (1 if high < 0 else -1)
    assert drawn.min().item() == low


def test_a_seed_gives_the_numbers_that_mlx_gives():
    key = mx.random.key(0)
    assert mx.random.split(key).tolist() == [[4146024105, 967050713], [2718843009, 1272950319]]
    uniform, normal = mx.random.uniform(shape=(3,), key=key), mx.random.normal((3,), key=key)
    assert uniform.tolist() == pytest.approx([0.965321, 0.314682, 0.63303], abs=1e-6)
    assert normal.tolist() == pytest.approx([1.816087, -0.482623, 0.339889], abs=2e-6)
    mx.random.seed(7)
    assert mx.random.randint(0, 100, (5,)).tolist() == [62, 27, 41, 81, 40]


@pytest.mark.parametrize("shape", [(), (0,), (7,), (3, 1025)])
def test_a_key_gives_the_same_numbers_as_on_the_cpu(shape):
    key = mx.random.key(2**40 + 3)
    on_cpu = mx.random.uniform(shape=shape, key=key, stream=mx.cpu)
    assert mx.random.uniform(shape=shape, key=key).tolist() == on_cpu.tolist()


def test_draws_differ_and_a_seed_repeats_them():
    def two_draws():
        mx.random.seed(5)
        return [mx.random.normal((4,)).tolist() for _ in range(2)]

    first, second = two_draws()
    assert first != second
    assert two_draws() == [first, second]


def test_categorical_never_draws_a_masked_class():
    logits = mx.broadcast_to(mx.array([-math.inf, 0, -math.inf, 0]), (1000, 4))
    assert set(mx.random.categorical(logits, key=mx.random.key(0)).tolist()) == {1, 3}


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 2**63, mx.int64),
        (-(2**63), 2**63, mx.int64),
        (2**63 - 2, 2**63, mx.int64),
        (2**63, 2**64 - 1, mx.uint64),
        (-(2**31), 2**31, mx.int32),
        (0, 256, mx.uint8),
        (0, 2, mx.bool_),
    ],
    ids=str,
)
def test_randint_draws_from_both_halves_of_a_range_at_the_end_of_its_dtype(low, high, dtype):
    draws = mx.random.randint(low, high, (64,), dtype, mx.random.key(0)).tolist()
    assert low <= min(draws) < (low + high) // 2 <= max(draws) < high


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(0, 2**63 + 1, mx.int64), (0, 2**31 + 1, mx.int32), (-1, 5, mx.uint8), (0, 3, mx.bool_)],
    ids=str,
)
def test_randint_refuses_a_bound_that_its_dtype_cannot_reach(low, high, dtype):
    with pytest.raises(ValueError, match=r"\[randint\].*holds only"):
        mx.random.randint(low, high, (3,), dtype)


def test_multivariate_normal_scales_normal_draws_by_the_root_of_the_covariance(device):
    root = np.array([[[2, 0.5], [0.5, 1]], [[1, 0], [0, 0]]], np.float32)
    mean, key = mx.array([1.0, -1.0]), mx.random.key(3)
    drawn = mx.random.multivariate_normal(mean, mx.array(root @ root), (5, 1), key=key)
    noise = np.array(mx.random.normal((5, 2, 1, 2), key=key))
    np.testing.assert_allclose(drawn, np.array(mean) + (noise @ root)[:, :, 0], atol=1e-5)
    with pytest.raises(ValueError, match="need the shapes"):
        mx.random.multivariate_normal(mean, mx.eye(3))
