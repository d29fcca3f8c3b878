"""Events: timelines that any stream or thread may wait for and signal."""

from concurrent.futures import ThreadPoolExecutor

import mlx_like.core as mx
import pytest

from conftest import EDGES, PATIENCE, eventually, through


@pytest.fixture
def event():
    """Whatever waits for it is released when the test ends."""
    event = mx.Event()
    yield event
    event.signal(2**40)


def test_the_value_starts_at_zero_and_never_falls(device, event):
    assert (event.value, event.is_signaled(0), event.is_signaled()) == (0, True, False)
    event.signal(5)
    event.signal(3)
    event.signal(2, device)
    mx.synchronize(device)
    assert (event.value, event.is_signaled(5), event.is_signaled(6)) == (5, True, False)


def test_a_stream_signals_only_after_its_earlier_work(device, event, latch):
    with mx.stream(mx.new_stream(device)):
        y = through(latch, mx.array([1]), mx.new_stream(mx.cpu)) + 1
        mx.async_eval(y)
        event.signal(1, device)
    assert latch.entered.wait(PATIENCE)
    assert not event.is_signaled()
    latch.opened.set()
    event.synchronize(timeout=PATIENCE)
    assert y.tolist() == [2]


def test_each_of_many_waiters_is_released_by_its_own_value(device, event):
    results = []
    for value in range(1, 25):
        stream = mx.new_stream(device if value % 2 else mx.cpu)
        event.wait(value, stream)
        results.append(mx.add(mx.array(value), 1, stream=stream))
    mx.async_eval(results)
    for value, result in enumerate(results, 1):
        assert not any(later.is_ready() for later in results[value - 1 :])
        event.signal(value)
        assert result.item() == value + 1


def test_with_many_signallers_the_value_is_the_highest_so_far(device, event):
    values = [3, 1, 7, 5, 12, 9, 2, 20, 15, 11]
    gates = [mx.Event() for _ in values]
    streams = [mx.new_stream(mx.cpu if i % 3 == 0 else device) for i in range(len(values))]
    try:
        for value, gate, stream in zip(values, gates, streams, strict=True):
            gate.wait(1, stream)
            event.signal(value, stream)
        for i, (gate, stream) in enumerate(zip(gates, streams, strict=True)):
            gate.signal(1)
            mx.synchronize(stream)
            assert event.value == max(values[: i + 1])
    finally:
        for gate in gates:
            gate.signal(1)


@pytest.mark.parametrize(("source", "target"), EDGES)
def test_two_streams_take_turns_on_one_event(source, target, event):
    # One stream's waits are all queued before the other has any of the signals that they need.
    for first, stream in ((2, mx.new_stream(source)), (1, mx.new_stream(target))):
        for turn in range(first, 1001, 2):
            event.wait(turn, stream)
            event.signal(turn + 1, stream)
    assert event.value == 0
    event.signal(1)
    event.synchronize(1001, timeout=PATIENCE)
    assert event.value == 1001


def test_many_threads_wait_and_signal(device, event):
    def relay(thread):
        stream = mx.new_stream(device) if thread % 2 else None
        for turn in range(thread, 400, 8):
            event.synchronize(turn, timeout=PATIENCE)
            event.signal(turn + 1, stream)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(relay, range(8)))
    event.synchronize(400, timeout=PATIENCE)
    assert event.value == 400


def test_a_wait_outlives_the_objects_of_its_event_and_stream(device, gate):
    first, second, link = mx.new_stream(device), mx.new_stream(device), mx.Event()
    gate.wait(1, first)
    link.signal(1, first)
    link.wait(1, second)
    y = mx.add(mx.array(1), 1, stream=second)
    del first, second, link
    mx.async_eval(y)
    gate.signal(1)
    assert y.item() == 2


def line_about(stream, report):
    return "".join(line for line in report.splitlines() if line.startswith(repr(stream)))


def test_the_report_says_what_each_stream_waits_for(device, event, latch):
    held, busy = mx.new_stream(device), mx.new_stream(mx.cpu)
    event.wait(7777, held)
    mx.async_eval(through(latch, mx.array(1), busy))
    assert latch.entered.wait(PATIENCE)
    assert eventually(lambda: "7777" in line_about(held, mx.stream_report())), mx.stream_report()
    assert "Latch" in line_about(busy, mx.stream_report()), mx.stream_report()


@pytest.mark.parametrize("timeout", [0, 0.01])
def test_a_timeout_gives_the_values_and_the_report(device, gate, event, timeout):
    stream = mx.new_stream(device)
    event.signal(4)
    gate.wait(1, stream)
    event.signal(9, stream)
    with pytest.raises(TimeoutError, match="at 4, short of 9") as caught:
        event.synchronize(9, timeout=timeout)
    assert line_about(stream, str(caught.value)), caught.value
    gate.signal(1)
    event.synchronize(9)
