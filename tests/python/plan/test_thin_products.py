"""Float32 products with a short side and a large matrix of halves, against float64."""

import random

import mlx_like.core as mx
import numpy as np
import pytest

HALVES = [mx.bfloat16, mx.float16]
pytestmark = pytest.mark.usefixtures("gpu")


def normal(*shape, dtype=mx.float32, turned=False):
    """A stored array, whose last two axes are swapped in memory if it is `turned`."""
    if turned:
        return normal(*shape[:-2], shape[-1], shape[-2], dtype=dtype).swapaxes(-1, -2)
    return mx.array(np.random.default_rng(shape).standard_normal(shape, np.float32), dtype)


def exact(x):
    return np.array(x.astype(mx.float32, stream=mx.cpu), np.float64)


@pytest.fixture
def steps(capsys):
    """The first word of each step that the arrays would take."""

    def listed(*arrays):
        mx.explain(*arrays)
        words = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
        return [word for word in words if word in ("kernel", "matmul", "thin_product")]

    return listed


def assert_is_product(actual, a, b, factor=1, tolerance=2e-6):
    a, b = exact(a), exact(b) * factor
    errors = np.abs(np.array(actual) - a @ b) / np.sqrt(a**2 @ b**2)
    assert errors.max() < tolerance


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize(
    ("lines", "depth", "rank"),
    [(8, 256, 2), (72, 1064, 8), (200, 264, 13), (40, 520, 64), (16, 13000, 5)],
)
def test_widened_halves_are_read_as_they_are(steps, dtype, turned, lines, depth, rank):
    for turns_floats in (False, True):
        x = normal(lines, depth, dtype=dtype, turned=turned)
        a = normal(depth, rank, turned=turns_floats)
        left, right = x @ a, a.T @ (x.astype(mx.float32) * 3).T
        assert steps(left) == steps(right) == ["thin_product"]
        assert_is_product(left, x, a)
        assert_is_product(right, a.T, x.T, 3)


@pytest.mark.parametrize("count", [257, 259, 300])
def test_the_rows_may_be_of_any_number(steps, count):
    x, a, t = normal(count, 264, dtype=mx.bfloat16), normal(264, 8), normal(count, 8)
    wide = x.astype(mx.float32)
    down, gradient = wide @ a, wide.T @ t
    del wide
    assert steps(down, gradient) == ["thin_product"] * 2
    mx.eval(down, gradient)
    assert_is_product(down, x, a)
    assert_is_product(gradient, x.T, t)


@pytest.mark.parametrize(
    "view",
    [lambda x: x[3:, 8:520], lambda x: x[:, 1:513], lambda x: x[:, :515], lambda x: x[::-1, ::2]],
)
def test_a_view_of_the_halves_has_its_own_elements(view):
    x = view(normal(40, 1024, dtype=mx.bfloat16))
    a = normal(x.shape[1] + 1, 9)[1:]
    # Some are left to BLAS, whose sums are longer.
    assert_is_product(x @ a, x, a, tolerance=1e-5)


def test_halves_that_are_computed_are_stored_as_halves(capsys):
    x, a = normal(48, 512, dtype=mx.bfloat16), normal(512, 8)
    product = mx.tanh(x) @ a
    mx.explain(product)
    assert "tanh -> bfloat16\n" in capsys.readouterr().out
    mx.eval(product)
    assert_is_product(product, mx.tanh(x), a)


def test_halves_that_are_overwritten_are_read_as_they_were():
    x, a = normal(48, 512, dtype=mx.bfloat16), normal(512, 8)
    changed = x + 0
    mx.eval(changed)
    wide = changed.astype(mx.float32)
    first = wide @ a
    changed[:] = first[:, :1].astype(mx.bfloat16)
    second = wide @ (a + changed[0, 0] * 0)
    del wide
    mx.eval(first, changed, second)
    assert_is_product(second, x, a)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_infinities_and_nans_stay_in_their_sums(dtype):
    x, a = np.ones((16, 256), np.float32), np.ones((256, 8), np.float32)
    x[1, 7], x[2, 255], a[100, 3], a[0, 5] = np.inf, np.nan, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = (x[:, :, None] * a).sum(axis=1)
    np.testing.assert_array_equal(np.array(mx.array(x, dtype) @ mx.array(a)), expected)


def test_infinities_and_nans_stay_in_their_short_sums():
    t, b = np.ones((16, 8), np.float32), np.ones((8, 128), np.float32)
    t[1, 7], t[2, 0], b[3, 100], b[0, 5], b[7, 9] = np.inf, np.nan, -np.inf, np.nan, 0
    with np.errstate(invalid="ignore"):
        expected = (t[:, :, None] * b).sum(axis=1)
    np.testing.assert_array_equal(exact((mx.array(t) @ mx.array(b)).astype(mx.float16)), expected)


def test_a_short_sum_keeps_the_digits_that_cancelling_brings_up():
    t, b = normal(40, 1), normal(1, 128)
    near = b * (1 + 2**-12)
    mx.eval(near)
    difference = (mx.concatenate([t, -t], 1) @ mx.concatenate([near, b])).astype(mx.bfloat16)
    np.testing.assert_allclose(exact(difference), exact(t) * (exact(near) - exact(b)), rtol=1e-2)


def whole_numbers(*shape, turned=False):
    """Sums of their products are exact in float32."""
    numbers = mx.round(normal(*shape, turned=turned) * 9)
    if turned:
        numbers = mx.contiguous(numbers.T).T
    mx.eval(numbers)
    return numbers


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize(
    ("rows", "rank", "width"), [(2, 1, 128), (67, 8, 264), (130, 13, 1032), (9, 64, 512)]
)
def test_a_short_sum_is_rounded_and_added_as_the_ops_say(steps, dtype, turned, rows, rank, width):
    t, b = whole_numbers(rows, rank, turned=turned), whole_numbers(rank, width, turned=turned)
    x = normal(rows, width, dtype=dtype)

    def update():
        return (0.3 * (t @ b)).astype(dtype)

    with mx.stream(mx.cpu):
        expected = [update(), mx.cumsum(x, axis=0, stream=mx.gpu) + update()]
    actual = [update(), mx.cumsum(x, axis=0) + update()]
    for one, wanted in zip(actual, expected, strict=True):
        assert steps(one) == ["thin_product"]
        np.testing.assert_array_equal(exact(one), exact(wanted))


def test_a_result_that_is_also_read_unrounded_keeps_its_digits():
    t, b = whole_numbers(40, 8), whole_numbers(8, 256)

    def rounding_error():
        z = t @ b
        return z - z.astype(mx.bfloat16)

    with mx.stream(mx.cpu):
        expected = rounding_error()
    assert mx.array_equal(rounding_error(), expected)
    assert mx.any(expected != 0)


def test_an_adapters_step_has_no_float32_matmul_and_the_gradients_of_the_cpu(steps):
    x, w = normal(3, 100, 256, dtype=mx.bfloat16), normal(256, 256, dtype=mx.bfloat16) / 16
    factors = [normal(256, 8) / 16, normal(8, 256) / 64]
    mx.eval(w, factors)

    def loss(factors):
        y = x
        for _ in range(2):
            y = mx.tanh(y @ w + (20 * (y @ factors[0] @ factors[1])).astype(mx.bfloat16))
        return (y * x).astype(mx.float32).sum()

    actual = mx.grad(loss)(factors)
    assert steps(actual).count("matmul") == 3
    with mx.stream(mx.cpu):
        expected = mx.grad(loss)(factors)
    for one, wanted in zip(actual, expected, strict=True):
        assert mx.linalg.norm(one - wanted) < 0.01 * mx.linalg.norm(wanted)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("order", ["sorted", "shuffled", "lopsided"])
@pytest.mark.parametrize(("rows", "rank"), [(1, 8), (1, 19), (3, 4)])
def test_adapters_of_experts_read_and_write_halves(capsys, dtype, order, rows, rank):
    chosen = np.random.default_rng(0).choice([0, 1, 3, 4, 6], 300)
    chosen = {"sorted": np.sort(chosen), "shuffled": chosen, "lopsided": chosen // 6 * 2}[order]
    x, g = normal(300, rows, 264, dtype=dtype), normal(300, rows, 520, dtype=dtype)
    a, b = normal(7, rank, 264) / 16, normal(7, 520, rank)
    indices = mx.array(chosen, mx.uint32)
    mx.eval(a, b)

    def adapter(x, a, b):
        t = mx.gather_mm(x, a.swapaxes(1, 2), rhs_indices=indices)
        return (3 * mx.gather_mm(t, b.swapaxes(1, 2), rhs_indices=indices)).astype(dtype)

    (y,), (dx, da, db) = mx.vjp(adapter, [x, a, b], [g])
    mx.explain(y, dx, da, db)
    if rows == 1:
        assert "cast -> float32" not in capsys.readouterr().out
    mx.eval(y, dx, da, db)

    x, g, a, b = exact(x), 3 * exact(g), exact(a)[chosen], exact(b)[chosen]
    t, dt = x @ a.mT, g @ b
    members = chosen == np.arange(7)[:, None]
    for actual, expected, tolerance in [
        (y, 3 * t @ b.mT, 4e-3),
        (dx, dt @ a, 4e-3),
        (da, np.tensordot(members, dt.mT @ x, 1), 2e-6),
        (db, np.tensordot(members, g.mT @ t, 1), 2e-6),
    ]:
        assert np.abs(exact(actual) - expected).max() < tolerance * np.abs(expected).max()


def random_program(seed, device):
    """Thin products among views, updates and other streams. All values are small whole numbers."""
    draw, numbers = random.Random(seed), np.random.default_rng(seed)
    side, dtype = 256, draw.choice(HALVES)

    def given(*shape, dtype=mx.float32):
        return mx.array(numbers.integers(-1, 2, shape), dtype)

    halves = [given(side, side, dtype=dtype) for _ in range(2)]
    wide, thin = [halves[0].astype(mx.float32)], [given(side, 8)]
    chosen = mx.array(numbers.integers(0, 3, side))

    def viewed(x):
        return draw.choice(
            [
                lambda: x,
                lambda: x,
                lambda: x.T,
                lambda: x[::-1],
                lambda: x.reshape(4, 64, side).swapaxes(0, 1).reshape(side, side),
                lambda: mx.broadcast_to(x[3], x.shape),
            ]
        )()

    def half():
        return viewed(draw.choice(halves[-3:]))

    def expanded():
        t = draw.choice(thin[-2:])
        if draw.random() < 0.7:
            return t @ given(8, side)
        return mx.gather_mm(t[:, None], given(3, 8, side), rhs_indices=chosen)[:, 0]

    def add_update():
        z, y = expanded(), half() if draw.random() < 0.5 else mx.cummax(half(), axis=0)
        y, z = (y, expanded()) if draw.random() < 0.5 else (y, z)
        halves.append(y + viewed(z * draw.choice([1, -1])).astype(dtype))
        if draw.random() < 0.3:
            halves.append(z.astype(dtype) - y)
        if draw.random() < 0.3:
            halves.append(mx.cummin(halves[-1], axis=1) + y)

    def contract():
        x = viewed(draw.choice(wide[-2:]))
        t = draw.choice(
            [
                lambda: x @ given(side, 8),
                lambda: (given(8, side) @ x).T,
                lambda: mx.gather_mm(x[:, None], given(3, side, 8), rhs_indices=chosen)[:, 0],
            ]
        )()
        thin.append(t % 3)

    def overwrite():
        target = draw.choice(halves[-3:])
        target[5:9] = half()[:4]

    moves = [
        add_update,
        contract,
        overwrite,
        lambda: halves.append(half() % 3),
        lambda: halves.append(mx.negative(half(), stream=mx.cpu)),
        lambda: wide.append(half().astype(mx.float32) * draw.choice([1, 2])),
        lambda: wide.append(half().astype(mx.float32)),
    ]
    with mx.stream(device):
        for move in draw.choices(moves, [4, 4, 1, 2, 1, 2, 2], k=14):
            move()
        results = [halves[-1] * 1, *thin[1:], draw.choice(halves)]
    del halves[:], wide[:]
    mx.eval(results)
    return results


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_have_the_results_of_the_cpu(seed):
    for actual, expected in zip(*(random_program(seed, d) for d in (mx.gpu, mx.cpu)), strict=True):
        np.testing.assert_array_equal(exact(actual), exact(expected))
