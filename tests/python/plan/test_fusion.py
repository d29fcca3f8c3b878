"""What the planner makes one kernel, what it keeps in memory, and that no answer changes."""

import random

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import eventually, through


def given(*shape, dtype=mx.float32):
    """Small integers, so that every order of summation gives the same bits."""
    values = np.random.default_rng(shape).integers(-3, 4, shape)
    result = mx.array(values).astype(dtype)
    mx.eval(result)
    return result


def gelu(x):
    return 0.5 * x * (1 + mx.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred * mx.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * weight + bias


def peak_of(arrays):
    mx.synchronize()
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    mx.eval(arrays)
    return mx.get_peak_memory() - before


def test_the_gradient_of_a_flip_is_a_view(device, counted):
    x, g = given(6, 50), given(6, 51)[:, 1:]
    (gradient,) = mx.vjp(lambda x: x[::-1] * 3 + x[::-1, ::-1] + x * x, [x], [g])[1]
    assert counted(gradient)["kernels"] == 1
    assert mx.array_equal(gradient, g[::-1] * 3 + g[::-1, ::-1] + 2 * x * g)


def test_results_of_the_same_inputs_share_a_kernel(device, counted):
    g, m, v = given(50, 7), given(50, 7) + 1, given(50, 7) + 2
    mx.eval(m, v)
    assert counted(0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g)["kernels"] == 1
    assert counted(g.sum(0), (g * m).sum(0))["kernels"] == 1


def test_a_result_goes_straight_into_its_slice(device, counted):
    cache, x = given(1, 4, 10, 8), given(32, 16)
    expected = np.array(cache)
    expected[:, :, 3:4] = np.array(x).sum(1).reshape(1, 4, 1, 8)
    cache[:, :, 3:4] = x.sum(1).reshape(1, 4, 1, 8)
    counts = counted(cache)
    assert (counts["kernels"], counts["in_place_updates"]) == (1, 1)
    np.testing.assert_array_equal(cache, expected)


def test_equal_pieces_of_a_concatenation_share_a_kernel(device, counted):
    a, b = mx.split(given(6, 16), 2, -1)
    turned = mx.concatenate([a * 2 - b, a + b * 2], -1)
    assert counted(turned)["kernels"] == 1
    a, b = np.array(a), np.array(b)
    np.testing.assert_array_equal(turned, np.concatenate([a * 2 - b, a + b * 2], -1))


def test_a_gather_from_a_cast_reads_only_what_it_picks(device, counted):
    table, rows = given(100, 8, dtype=mx.bfloat16), mx.array([3, -1])
    picked = table.astype(mx.float32)[rows]
    assert counted(picked)["kernels"] == 1
    np.testing.assert_array_equal(picked, np.array(table.astype(mx.float32))[[3, -1]])


def test_a_gated_projection_of_a_vector_is_one_kernel(gpu, counted):
    x, gate, up, bias = given(1, 64), given(96, 64), given(96, 64) + 1, given(96)
    mx.eval(up)
    assert counted(gelu(x @ gate.T + bias) * (x @ up.T))["kernels"] == 1


def test_a_norm_and_its_three_gradients_take_three_kernels(device, counted):
    x, g, weight, bias = given(40, 64), given(40, 64) + 1, given(64), given(64) + 1
    mx.eval(g, bias)
    mix = mx.eye(64)
    mx.eval(mix)
    _, gradients = mx.vjp(lambda *a: layer_norm(*a) @ mix, [x, weight, bias], [g])
    product = 1
    assert counted(gradients)["kernels"] <= 3 + product


def test_work_that_is_done_once_a_row_does_not_part_a_norm_from_its_gradient(device, counted):
    x, g, weight, bias = given(40, 64), given(40, 64) + 1, given(64), given(64) + 1
    mx.eval(g, bias)
    both = mx.vjp(lambda x: mx.fast.layer_norm(x, weight, bias, 1e-5), [x], [g])
    assert counted(both)["kernels"] == 1


def test_a_mean_stores_none_of_its_terms(gpu):
    x = given(256, 64)
    means = mx.exp(-mx.square(x[:, None] - x)).mean(-1)
    assert peak_of(means) <= 2 * means.nbytes


def test_a_backward_pass_keeps_two_arrays_a_layer(gpu):
    layers, x = 8, given(65536, 64) / 4
    weights = [given(64, 64) / (16 + i) for i in range(layers)]
    mx.eval(x, weights)

    def loss(weights):
        y = x
        for weight in weights:
            y = gelu(y @ weight)
        return y.sum()

    mx.eval(mx.grad(loss)(weights))
    assert peak_of(mx.grad(loss)(weights)) <= (2 * layers + 8) * x.nbytes


@pytest.mark.parametrize(
    "later",
    [
        lambda x, made, slow: x + slow,
        lambda x, made, slow: made + slow,
        lambda x, made, slow: made[:4] + slow[:4],
    ],
    ids=["a sibling", "a consumer", "another shape"],
)
def test_no_work_that_waits_moves_ahead_of_a_host_call(gate, later):
    x, held = given(8), mx.new_stream(mx.cpu)
    gate.wait(1, held)
    slow = mx.negative(x, stream=held)
    mx.async_eval(slow)
    with mx.stream(mx.new_stream(mx.cpu)):
        made = x * 2
        passed = through(lambda values: values, made)
        mx.async_eval(passed, later(x, made, slow))
    assert eventually(passed.is_ready)


def test_many_independent_updates_of_any_sizes_are_each_right(device):
    sizes = [1, 5, 127, 129, 700, 5000] * 7 + [(1 << 20) + 3, (1 << 20) + 8]
    weights = [given(size) for size in sizes]
    expected = [np.array(weight) for weight in weights]
    for step in range(5):
        weights = [weight * 2 + (i + step) for i, weight in enumerate(weights)]
        expected = [weight * 2 + (i + step) for i, weight in enumerate(expected)]
        mx.eval(weights)
    for weight, wanted in zip(weights, expected, strict=True):
        np.testing.assert_array_equal(weight, wanted)


class Graph:
    """A seeded chain of layers over one (rows, width) array, and the values it leaves behind."""

    def __init__(self, seed, rows, width, stepwise):
        self.choose = random.Random(seed)
        self.rows, self.width, self.stepwise = rows, width, stepwise
        self.row, self.other = given(width), given(rows, width) - 1
        self.cache = given(rows, 3, width)
        mx.eval(self.other)

    def step(self, value):
        if self.stepwise:
            mx.eval(value)
        return value

    def bounded(self, x):
        return self.step(self.step(x % 7) - 3)

    def layer(self, x, earlier):
        step, half = self.step, self.width // 2
        match self.choose.randrange(10):
            case 0:
                return step(x - step(x.max(-1, keepdims=True))) * step(x.sum(-1, keepdims=True) % 3)
            case 1:
                return step(x.sum(0)) + step(step(x * earlier).sum(0)) + x
            case 2:
                a, b = x[:, :half], x[:, half:]
                return mx.concatenate([step(a * 2) - b, step(a + b)], -1)
            case 3:
                slot = self.choose.randrange(3)
                self.cache[:, slot] = step(x.reshape(self.rows, 2, half)[:, ::-1] * 2).reshape(
                    x.shape
                )
                return step(self.cache).sum(1)
            case 4:
                return step(mx.contiguous(step(x + 1).T)).T + earlier
            case 5:
                gate, up = step(x @ self.row), step(earlier @ self.row)
                return step(step(gate % 5) * step(up % 5))[:, None] + x
            case 6:
                return step(x.astype(mx.bfloat16))[mx.arange(self.rows)[::-1]].astype(x.dtype)
            case 7:
                square = step(step(x * x) + self.other)
                return step(square * square) - step(square.min(0))
            case 8:
                return step(x.reshape(-1) * earlier.reshape(-1)).reshape(x.shape) + self.row
            case _:
                return mx.maximum(x, earlier) * self.row

    def forward(self, x):
        seen = [x]
        for _ in range(6):
            seen.append(self.bounded(self.layer(seen[-1], self.choose.choice(seen))))
        return seen[-1]

    def results(self, x):
        (y,), (gradient,) = mx.vjp(self.forward, [x], [self.other])
        return [y, self.cache, gradient]


@pytest.mark.parametrize("seed", range(24))
def test_random_layers_and_their_gradients_equal_the_same_run_op_by_op(device, seed):
    # Large arrays get vectors, rows held in registers and turned squares. The fourth run replays.
    shapes = [(1032, 1024)] if seed % 8 == 0 else [(5, 8), (33, 70)]
    for rows, width in shapes:
        x = given(rows, width)
        with mx.stream(mx.cpu):
            *exact, gradient = map(np.array, Graph(seed, rows, width, stepwise=True).results(x))
        for _ in range(5):
            actual = Graph(seed, rows, width, stepwise=False).results(x)
            mx.eval(actual)
            for value, expected in zip(actual, exact, strict=False):
                np.testing.assert_array_equal(value, expected)
            # A gradient outgrows exact sums, and may then be rounded to bfloat16 either way.
            np.testing.assert_allclose(actual[-1], gradient, atol=1e-2 * np.abs(gradient).max())


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_sweep_beyond_the_cpus_caches_is_right_at_any_alignment(dtype):
    values = np.random.default_rng(0).integers(0, 100, 6_000_003).astype(dtype)
    with mx.stream(mx.cpu):
        x = mx.array(values)
        scaled, joined = x * 3, mx.concatenate([x[:3], x[3:] + x[:-3] * 2])
        mx.eval(scaled + 1, scaled, joined)
    np.testing.assert_array_equal(scaled, values * 3)
    np.testing.assert_array_equal(joined, np.append(values[:3], values[3:] + values[:-3] * 2))
