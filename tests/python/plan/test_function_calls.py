"""A compiled call is one node, and behaves as if the program had built its ops."""

import random
from concurrent.futures import ThreadPoolExecutor

import mlx_like.core as mx
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("device")


def ready(*shape):
    x = mx.array(np.random.default_rng(0).random(shape, np.float32))
    mx.eval(x)
    return x


def chain(x):
    return mx.tanh(mx.exp(x * 0.5) + 1) * 3


def pair(x, y):
    return chain(x), chain(y) - 1


def test_kernels_fuse_across_a_call(counted):
    x, compiled = ready(4, 8), mx.compile(chain)
    result = compiled(compiled(x + 1) * 2).sum(-1)
    assert counted(result)["kernels"] == 1
    assert mx.array_equal(result, chain(chain(x + 1) * 2).sum(-1))


def test_a_recording_for_other_extents_and_scalars_shares_the_plan(counted):
    compiled = mx.compile(lambda x, scale: chain(x.reshape(2, -1) * scale)[:, 1:])
    mx.eval(compiled(ready(12), 0.25))
    result = compiled(ready(20), 0.75)
    assert counted(result)["plan_misses"] == 0
    assert mx.array_equal(result, chain(ready(2, 10) * 0.75)[:, 1:])


def test_a_call_updates_its_argument_in_place(counted):
    @mx.compile
    def put(cache, row):
        cache[2] = chain(row)
        return cache

    cache = mx.zeros((64, 8))
    mx.eval(cache)
    cache = put(cache, ready(8))
    assert counted(cache)["in_place_updates"] == 1
    kept, cache = cache, put(cache, ready(8) + 1)
    assert counted(cache)["in_place_updates"] == 0
    assert mx.array_equal(kept[2], chain(ready(8)))


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_result_does_not_need_the_inputs_of_another(is_kept):
    calls = []
    [late] = mx.host_call(lambda x: calls.append(1) or (x,), [ready(4)], [(4,)], [mx.float32])
    first, second = mx.compile(pair)(ready(4), late)
    if not is_kept:
        del second
    assert mx.array_equal(first, chain(ready(4)))
    assert not calls
    if is_kept:
        assert mx.array_equal(second, first - 1)
        assert calls == [1]


def test_results_that_are_evaluated_apart_share_their_work(counted):
    def both(x):
        shared = chain(x) @ x
        return shared + 1, shared * 2

    x = ready(8, 8)
    expected = [counted(result)["kernels"] for result in both(x)]
    assert [counted(result)["kernels"] for result in mx.compile(both)(x)] == expected


def test_a_bad_index_reaches_only_the_results_that_depend_on_it():
    compiled = mx.compile(lambda x, i: (chain(x[i]), chain(x)))
    bad, good = compiled(ready(4), mx.array([9]))
    mx.async_eval(bad, good)
    assert mx.array_equal(good, chain(ready(4)))
    with pytest.raises(IndexError):
        bad.tolist()


def test_arguments_scalars_and_repeats_may_be_outputs():
    def function(x, unused, scalar):
        y = chain(x) * scalar
        return x, y, mx.array(2.0), y, y + scalar

    arguments = ready(3), ready(5), mx.array(4.0)
    actual = mx.compile(function)(*arguments)
    mx.eval(actual)
    assert all(map(mx.array_equal, actual, function(*arguments)))


def test_a_long_chain_of_calls_whose_last_results_are_dropped():
    step = mx.compile(lambda a, b: (mx.minimum(a * 2 + 1, 5), chain(a + b)))
    a = b = ready(2)
    for _ in range(5000):
        a, b = step(a, b)
    mx.eval(step(a, b))
    for _ in range(5000):
        a, b = step(a, b)
    del b
    assert a.tolist() == [5, 5]


def test_a_copy_of_a_small_result_does_not_keep_its_argument():
    mx.synchronize()
    before, whole = mx.get_active_memory(), mx.ones((1024, 1024)) + ready(1024)
    mx.eval(whole)
    part = mx.array(mx.compile(lambda x: x.T[:2].T[:4])(whole))
    mx.eval(part)
    del whole
    mx.synchronize()
    assert mx.get_active_memory() - before < 2**20


def test_a_drawing_shows_the_ops_of_a_call(tmp_path):
    x = ready(2)
    mx.export_to_dot(tmp_path / "plain", *pair(x, x))
    mx.export_to_dot(tmp_path / "compiled", *mx.compile(pair)(x, x))
    assert (tmp_path / "compiled").read_text() == (tmp_path / "plain").read_text()


def test_threads_evaluate_and_drop_the_results_of_one_call():
    compiled = mx.compile(lambda x: [chain(x) + i for i in range(6)])
    x, draw = ready(4), random.Random(0)
    base = np.array(chain(x))

    def settle(results, place, is_read):
        result, results[place] = results[place], None
        if is_read:
            np.testing.assert_array_equal(np.array(result), base + np.float32(place))

    with ThreadPoolExecutor(3) as pool:
        for _ in range(100):
            results = compiled(x)
            list(pool.map(settle, [results] * 6, range(6), draw.choices([True, False], k=6)))


def turned(x, offset, stream=None):
    return mx.fast.rope(x, 8, traditional=False, base=100, scale=1, offset=offset, stream=stream)


def test_a_composed_op_tells_its_uses_apart():
    x = mx.sin(mx.arange(96.0)).reshape(2, 2, 3, 8)
    weight, rows = mx.arange(8.0), mx.array([[[[2], [0], [1]]]])
    uses = [
        lambda x: turned(x, 3),
        lambda x: turned(x, 4),
        lambda x: turned(x, mx.array([3, 5])),
        lambda x: turned(x[:, :, :2], 3),
        lambda x: turned(x.astype(mx.float16), 3),
        lambda x: mx.fast.rope(x, 8, traditional=True, base=100, scale=1, offset=3),
        lambda x: mx.fast.rope(x, 8, traditional=False, base=100, scale=2, offset=3),
        lambda x: mx.fast.rope(x, 4, traditional=False, base=100, scale=1, offset=3),
        lambda x: mx.fast.rms_norm(x, weight, 1),
        lambda x: mx.fast.rms_norm(x, weight, 2),
        lambda x: mx.fast.layer_norm(x, weight, None, 1),
        lambda x: mx.fast.layer_norm(x, None, weight, 1),
        lambda x: mx.take_along_axis(x, rows, 2),
        lambda x: mx.take_along_axis(x, rows, 3),
    ]
    for use in 2 * uses:
        # Under `compile` an op builds its own nodes.
        assert mx.array_equal(use(x), mx.compile(use)(x))


def test_a_composed_op_runs_on_the_stream_that_each_use_names(capsys):
    x = mx.ones((1, 2, 8))
    mx.eval(x)
    for stream in [mx.new_stream(mx.cpu) for _ in range(2)]:
        mx.explain(turned(x, 1, stream))
        assert repr(stream) in capsys.readouterr().out


def test_a_composed_op_checks_again_after_an_error_and_serves_many_shapes():
    for _ in range(2):
        with pytest.raises(ValueError, match="`dims` is 8"):
            turned(mx.ones((1, 2, 6)), 0)
    assert all(turned(mx.ones((1, n, 8)), 0).shape[1] == n for n in range(1, 1200))


def test_the_plan_cache_counts_the_operations_inside_calls(counted):
    @mx.compile
    def long(x):
        for _ in range(1000):
            x = -x
        return x

    def misses(calls):
        x = mx.ones(2)
        for _ in range(calls):
            x = long(x)
        return counted(x)["plan_misses"]

    assert [misses(3), misses(3)] == [1, 0]
    # These two hold more operations than the cache keeps.
    assert [misses(360), misses(361), misses(3)] == [1, 1, 1]
