"""Routing, normed and rotated heads and short convolutions: their steps, and their values alone
and in layers, where a GPU runs them as bundles."""

import re

import mlx_like.core as mx
import numpy as np
import pytest

from layer_parts import (
    ROUTERS,
    convolved_heads,
    layers,
    normal,
    rotated_heads,
    softmax_then_top,
)


def on_cpu(a):
    return np.array(a.astype(mx.float32, stream=mx.cpu))


def all_of(results):
    with mx.stream(mx.cpu):
        return on_cpu(mx.concatenate([a.astype(mx.float32).flatten() for r in results for a in r]))


def check_in_layers(part, inputs, tolerance=2e-2):
    """Layers give the bits that each gives alone, also once they are replayed, and the CPU's
    values. Positions must be the CPU's exactly."""
    mx.eval(inputs)
    alone = [layers(part, [x])[0] for x in inputs]
    for results in alone:
        mx.eval(results)
    with mx.stream(mx.cpu):
        for result, expected in zip(alone[0], part(inputs[0]), strict=True):
            limit = tolerance if mx.issubdtype(result.dtype, mx.floating) else 0
            np.testing.assert_allclose(on_cpu(result), on_cpu(expected), limit, limit)
    expected = all_of(alone)
    for run in range(6):
        # Each run finds other values than its own where the last one has been.
        turn = run % len(inputs)
        together = layers(part, inputs[turn:] + inputs[:turn])
        mx.async_eval(together)
        if run in (0, 5):
            np.testing.assert_array_equal(all_of(together[-turn:] + together[:-turn]), expected)


def steps_of(*arrays, capsys):
    mx.explain(*arrays)
    return re.findall(r"(?m)^  (?:kernel|sort|scatter).*", capsys.readouterr().out)


@pytest.mark.parametrize("router", ROUTERS)
def test_routers_choose_the_experts_that_the_cpu_does_among_ties(gpu, router):
    for rows, experts, k in [(1, 128, 8), (3, 60, 4), (32, 256, 8), (2, 1028, 6)]:
        gates = [mx.round(2 * normal(rows, experts, seed=seed)) / 2 for seed in range(3)]
        check_in_layers(lambda x, k=k: router(x, k), gates)


@pytest.mark.parametrize("dtype", [mx.uint8, mx.float32, mx.int64], ids=str)
def test_sorts_of_short_rows_in_layers(gpu, dtype):
    def part(x):
        order = mx.argsort(x, axis=-1)
        return order, mx.argsort(order, axis=-1), mx.sort(x, axis=-1)

    for shape in [(1, 2), (1, 33), (5, 129), (1, 1024), (300, 7)]:
        check_in_layers(part, [abs(40 * normal(*shape, seed=i)).astype(dtype) for i in range(3)])


@pytest.mark.parametrize("dims", [None, 32])
@pytest.mark.parametrize(("batch", "length"), [(1, 1), (5, 1), (2, 8), (1, 70)])
def test_normed_and_rotated_heads_in_layers(gpu, batch, length, dims):
    weight = normal(128)

    def part(x):
        return [rotated_heads(heads, weight, dims) for heads in (x[:, :, :8], x[:, :, 8:])]

    check_in_layers(part, [normal(batch, length, 10, 128, seed=i) for i in range(3)], 4e-2)


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (3, 1), (2, 2)])
def test_a_short_convolution_and_its_heads_in_layers(gpu, batch, length):
    taps = normal(1024, 4, 1) / 2
    mx.eval(taps)
    inputs = [normal(batch, 3 + length, 1024, seed=seed) for seed in range(3)]
    check_in_layers(lambda x: convolved_heads(x[:, :3], x[:, 3:], taps, 64), inputs, 4e-2)


@pytest.mark.parametrize("length", [100, 2048, 2051])
def test_rows_that_are_swept_again_in_layers(gpu, length):
    weight = normal(length)

    def part(x):
        return mx.softmax(x[:, 1:], axis=-1), mx.fast.rms_norm(x, weight, 1e-6)

    check_in_layers(part, [normal(3, length, seed=seed) for seed in range(3)])


def test_a_replayed_token_reads_the_state_of_the_last_one(gpu):
    def tokens(count):
        states = [mx.zeros((1, 2, 64, 64))] * 3
        for seed in range(count):
            x = normal(1, 1, 2, 64, dtype=mx.float32, seed=seed)
            gates = mx.sigmoid(x[..., 0])
            for layer in (0, 1, 2, 2):
                key = x / mx.linalg.norm(x, axis=-1, keepdims=True)
                x, states[layer] = mx.fast.gated_delta_update(
                    key, key, x + 1, gates, gates, states[layer]
                )
            mx.async_eval(x, states)
        return on_cpu(mx.stack(states))

    with mx.stream(mx.cpu):
        expected = tokens(9)
    np.testing.assert_allclose(tokens(9), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(4096, 8), (1030, 5), (3000, 2)])
def test_a_vector_times_a_few_long_columns(gpu, shape):
    x, columns = normal(1, shape[0], dtype=mx.float32), normal(*shape, dtype=mx.float32)
    np.testing.assert_allclose(np.array(x @ columns), np.array(x) @ np.array(columns), atol=1e-3)


def test_overlapping_updates_keep_their_order_in_layers(gpu):
    def part(x):
        y = mx.concatenate([x, -x], axis=1)
        y[:, 600:1500] = 1.0
        y[1:, 1400:1600] = 2.0
        return [y]

    check_in_layers(part, [normal(4, 1000, seed=seed) for seed in range(3)], 0)


def test_one_large_step_among_small_ones_in_layers(gpu):
    weights = normal(64, 8192, dtype=mx.float32) / 64
    mx.eval(weights)

    def part(x):
        return softmax_then_top(mx.round((weights * x).sum(axis=-1)[None]), 4)

    check_in_layers(part, [normal(8192, dtype=mx.float32, seed=seed) for seed in range(3)])


def test_a_bad_index_is_found_in_layers(gpu):
    table = normal(16, 64)

    def run(bad):
        rows = [mx.array([1, 15, 3]), mx.array([0, bad, 2]), mx.array([4, 5, 6])]
        mx.eval(layers(lambda at: [mx.sort(table[at])], rows))

    for _ in range(6):
        run(7)
    with pytest.raises(IndexError, match="16"):
        run(16)


def test_positions_from_a_sort_are_not_checked(device, capsys):
    gates, table = normal(2, 32), normal(32, 8)
    chosen, scores = softmax_then_top(gates, 4)
    steps = steps_of(scores, table[chosen.flatten()], capsys=capsys)
    assert any("gather" in step for step in steps)
    assert not any("check" in step for step in steps)


def test_positions_are_checked_against_a_shorter_axis(device):
    mx.eval(normal(32)[mx.argsort(normal(32))])
    with pytest.raises(IndexError):
        mx.eval(normal(31)[mx.argsort(normal(32))])


@pytest.mark.parametrize("change", [lambda order: order + 1, lambda order: order.at[3].add(32)])
def test_positions_are_checked_once_they_are_changed(device, change):
    with pytest.raises(IndexError):
        mx.eval(normal(32)[change(mx.argsort(normal(32)))])


def test_indices_that_take_the_place_of_positions_in_a_loop_are_checked(device):
    keys = normal(8)
    queue, results = [mx.argsort(keys * (i + 1)) for i in range(7)], []
    for step in range(60):
        newest = mx.array([100 if step == 30 else 0] * 8, mx.uint32)
        turn, table = mx.array([1, 2, 3, 4, 5, 6, 7, 0]), mx.array([1.0] * 8)
        results.append(table[queue[0]])
        queue = [each[turn] for each in (*queue[1:], newest)]
        results += queue
    with pytest.raises(IndexError):
        mx.eval(results)


def test_a_norm_and_its_rotation_are_one_kernel(gpu, counted):
    x, weight = normal(1, 1, 8, 128), normal(128)
    fused = rotated_heads(x, weight)
    assert counted(fused)["kernels"] == 1
    normed = mx.fast.rms_norm(x, weight, 1e-6).transpose(0, 2, 1, 3)
    mx.eval(normed)
    apart = mx.fast.rope(normed, 128, traditional=False, base=1e4, scale=1.0, offset=7)
    np.testing.assert_allclose(on_cpu(fused), on_cpu(apart), rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("shape", [(1, 5, 3, 16), (2, 4, 4, 16), (3, 3, 2, 8)], ids=str)
def test_rows_that_are_normed_and_then_transposed_are_one_kernel(device, counted, shape):
    x = normal(*shape, dtype=mx.float32)
    rows = np.array(x) / np.sqrt((np.array(x) ** 2).mean(-1, keepdims=True))
    for axes in (0, 2, 1, 3), (2, 0, 1, 3):
        y = mx.contiguous(mx.fast.rms_norm(x, None, 0.0).transpose(axes))
        assert counted(y)["kernels"] == 1
        np.testing.assert_allclose(np.array(y), rows.transpose(axes), 1e-5)


def test_rows_that_are_normed_and_then_transposed_may_feed_a_matmul(gpu):
    weight = normal(64, 384) / 16
    mx.eval(weight)

    def part(x):
        return [mx.fast.rms_norm(x, None, 1e-6).transpose(1, 0, 2).reshape(2, 384) @ weight.T]

    check_in_layers(part, [normal(3, 2, 128, seed=seed) for seed in range(3)], 4e-2)


def test_a_mirror_image_within_a_row_joins_the_row_kernel(device, counted):
    x = normal(6, 40, dtype=mx.float32)
    weights = mx.softmax(x, axis=-1)
    y = weights * weights[:, ::-1]
    assert counted(y)["kernels"] == 1
    exact = np.exp(np.array(x)) / np.exp(np.array(x)).sum(axis=-1, keepdims=True)
    np.testing.assert_allclose(np.array(y), exact * exact[:, ::-1], rtol=1e-5)


def test_a_norm_over_all_heads_joins_the_kernel_of_the_heads(device, counted):
    x, scale = normal(3, 4, 16, dtype=mx.float32), normal(4, 1, dtype=mx.float32)
    y = mx.fast.rms_norm((x * scale).reshape(3, 64), None, 0.0)
    assert counted(y)["kernels"] == 1
    rows = (np.array(x) * np.array(scale)).reshape(3, 64)
    np.testing.assert_allclose(np.array(y), rows / np.sqrt((rows**2).mean(1, keepdims=True)), 1e-5)
