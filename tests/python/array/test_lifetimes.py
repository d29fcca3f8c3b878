"""Memory, graphs and streams live as long as they are needed, and no longer."""

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import EDGES, PATIENCE, spelled


@pytest.mark.parametrize(("source", "target"), EDGES)
@pytest.mark.parametrize("size", [16, 300_001])
def test_storage_lives_until_a_second_stream_has_read_its_slice(source, target, size, gate):
    reader = mx.new_stream(target)
    with mx.stream(mx.new_stream(source)):
        x = mx.arange(size) * 2
        mx.eval(x)
        gate.wait(1, reader)
        y = mx.add(x[5:], 1, stream=reader)
        mx.async_eval(y)
        del x
        mx.clear_cache()
        mx.eval([mx.arange(size) * -i for i in range(8)])
    gate.signal(1)
    np.testing.assert_array_equal(np.array(y), np.arange(5, size) * 2 + 1)


@pytest.mark.parametrize("size", [16, 300_001])
def test_queued_work_sees_a_numpy_source_as_it_was_before_it_was_overwritten(device, size, gate):
    source, stream = np.arange(size, dtype=np.int32), mx.new_stream(device)
    gate.wait(1, stream)
    y = mx.add(mx.array(source), source, stream=stream)
    mx.async_eval(y)
    source[:] = -1
    gate.signal(1)
    np.testing.assert_array_equal(np.array(y), np.arange(size) * 2)


@pytest.mark.parametrize(
    "use",
    [
        # Planning takes ten times as long as building, and no stack would hold even a quarter.
        "assert chain(x, 250_000).tolist() == [250_000, 250_001]",
        "assert mx.grad(lambda x: chain(x).sum())(x).tolist() == [1, 1]",
        "chain(x)",
    ],
    ids=["evaluated", "differentiated", "dropped"],
)
def test_a_chain_of_up_to_a_million_ops_overflows_no_stack(device, run_python, use):
    run_python(f"""
        def chain(x, length=1_000_000):
            for _ in range(length):
                x = x + 1
            return x

        mx.set_default_device({spelled(device)})
        x = mx.array([0.0, 1.0])
        {use}
    """)


def test_dropped_streams_finish_their_work_and_give_back_their_threads(device, run_python):
    run_python(f"""
        import os, time

        def threads():
            return len(os.listdir("/proc/self/task"))

        def queue(count, gate):
            results = []
            for i in range(count):
                stream = mx.new_stream({spelled(device)})
                gate.wait(1, stream)
                results.append(mx.add(mx.array([i]), 1, stream=stream))
                mx.async_eval(results[-1])
            return results

        # This starts the threads that belong to no user's stream.
        gate = mx.Event()
        gate.signal(1)
        first = queue(1, gate)[0].item()
        before, gate = threads(), mx.Event()
        results = queue(50, gate)
        assert threads() >= before + 40, (before, threads())
        gate.signal(1)
        assert [y.item() for y in results] == list(range(1, 51))
        del results
        deadline = time.monotonic() + {PATIENCE}
        # A driver may start a few of its own at any time.
        while threads() > before + 3:
            assert time.monotonic() < deadline, (before, threads(), mx.stream_report())
            time.sleep(0.001)
    """)


def test_a_scope_and_a_lazy_array_keep_their_stream_open(device):
    scope = mx.stream(mx.new_stream(device))
    others = [mx.new_stream(device) for _ in range(3)]
    with scope:
        assert mx.default_stream(device) not in others
        y = mx.arange(3) + 1
    del scope
    assert y.tolist() == [1, 2, 3]
