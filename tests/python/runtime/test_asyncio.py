"""`await mx.ready(...)`."""

import asyncio
import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import mlx_like.core as mx
import pytest

from conftest import MAX_BACKLOG, PATIENCE, eventually, through


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE), debug=True)


def held_by(gate, device, value=1):
    stream = mx.new_stream(device)
    gate.wait(1, stream)
    return mx.add(mx.array(value), 1, stream=stream)


async def started(*trees):
    """A task that has got as far as its wait."""
    task = asyncio.create_task(mx.ready(*trees))
    await asyncio.sleep(0)
    return task


def test_it_computes_every_array_of_its_trees(device):
    a, b, c = (mx.arange(3) * i for i in range(3))
    assert run(mx.ready(a, {"b": [b, "text"], "c": (c, None)})) is None
    assert [x.is_ready() for x in (a, b, c)] == [True] * 3
    assert c.tolist() == [0, 2, 4]


@pytest.mark.parametrize("trees", [(), ([],), (mx.array(1),), (mx.array([1, 2]),)])
def test_it_returns_when_there_is_nothing_to_compute(trees):
    assert run(mx.ready(*trees)) is None


def test_one_thread_serves_many_requests_in_the_order_in_which_they_finish(device):
    gates, served = [mx.Event() for _ in range(32)], []

    async def serve(i):
        y = held_by(gates[i], device, i)
        await mx.ready(y)
        assert y.is_ready()
        served.append(y.item())

    async def main():
        tasks = [asyncio.create_task(serve(i)) for i in range(32)]
        await asyncio.sleep(0)
        for gate, task in reversed(list(zip(gates, tasks, strict=True))):
            assert not task.done()
            gate.signal(1)
            await task

    try:
        run(main())
    finally:
        for gate in gates:
            gate.signal(1)
    assert served == list(range(32, 0, -1))


def test_a_thousand_requests_pass_through_host_calls(device):
    async def serve(i):
        y = through(lambda view: view + 1, mx.array([i]) * 2) * 3
        await mx.ready(y)
        return y.item()

    async def main():
        return await asyncio.gather(*map(serve, range(1000)))

    assert asyncio.run(main()) == [6 * i + 3 for i in range(1000)]


def test_back_pressure_does_not_hold_the_loop(run_python):
    run_python(f"""
        import asyncio, sys

        calls, stream = [], mx.new_stream(mx.cpu)
        results = [
            mx.host_call(lambda: calls.append(None) or 0, [], [()], [mx.int32], stream)
            for _ in range({MAX_BACKLOG + 100})
        ]

        async def main():
            # From here on the host calls run only if something waits.
            sys.setswitchinterval(1000)
            waits = [mx.ready(result) for result in results]
            for wait in waits:
                wait.send(None)
            assert not calls
            mx.eval(results)

        asyncio.run(main())
    """)


def test_loops_on_several_threads_wait_for_one_array(device, gate):
    y, together = held_by(gate, device), threading.Barrier(4, gate.signal, PATIENCE)

    async def main():
        task = await started(y)
        together.wait()
        await task
        return y.is_ready()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: run(main()), range(4))) == [True] * 4


def test_it_raises_the_failure_each_time(device):
    bad_call = through(lambda view: 1 / 0, mx.array(1)) + 1
    bad_index = mx.take(mx.arange(3), mx.array([0, 7]))
    for _ in range(2):
        with pytest.raises(ZeroDivisionError) as caught:
            run(mx.ready(mx.arange(3) * 2, bad_call))
        assert caught.traceback[-1].name == "<lambda>"
        with pytest.raises(IndexError, match="7"):
            run(mx.ready(bad_index))


def test_the_end_of_an_iterator_in_a_host_call_does_not_strand_the_task():
    with pytest.raises(RuntimeError, match="StopIteration"):
        run(mx.ready(mx.host_call(iter(()).__next__, [], [()], [mx.int32])))


def test_after_a_cancellation_the_work_goes_on_and_may_be_awaited_again(device, gate, caplog):
    y = held_by(gate, device)

    async def main():
        task = await started(y)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        gate.signal(1)
        await mx.ready(y)

    run(main())
    assert y.item() == 2
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


def test_a_loop_may_close_while_the_work_is_pending(device, gate, monkeypatch):
    unraisable, released = [], threading.Event()
    monkeypatch.setattr(sys, "unraisablehook", unraisable.append)
    y = held_by(gate, device)

    async def main():
        weakref.finalize(asyncio.get_running_loop(), released.set)
        await started(y)

    def is_released():
        gc.collect()
        return released.is_set()

    run(main())
    gate.signal(1)
    assert y.item() == 2
    assert eventually(is_released)
    assert unraisable == []
