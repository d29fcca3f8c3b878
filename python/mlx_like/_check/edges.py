"""The ways in which work on one stream waits for another. Each gives a result and the right one."""

import functools
from collections.abc import Callable

import mlx_like.core as mx

SIZE = 1 << 18
Outcome = tuple[object, object]


@functools.cache
def _other_gpu_stream() -> mx.Stream:
    return mx.new_stream(mx.gpu)


def _ramp(number: int, stream: mx.Stream | mx.DeviceType) -> mx.array:
    return mx.add(mx.arange(SIZE, dtype=mx.int64, stream=stream), number, stream=stream)


def _summed(ramp: mx.array, number: int, stream: mx.Stream | mx.DeviceType) -> Outcome:
    return ramp.sum(stream=stream).item(), SIZE * (SIZE - 1) // 2 + SIZE * number


def _after_eval(number: int) -> Outcome:
    """With no edge left to order the read, only `eval` has waited for the kernel."""
    ramp = _ramp(number, _other_gpu_stream())
    mx.eval(ramp)
    return _summed(ramp, number, mx.gpu)


def _alternating(number: int) -> Outcome:
    x = mx.array(number)
    for _ in range(20):
        x = mx.add(mx.add(x, 1, stream=mx.gpu), 2, stream=mx.cpu)
    return x.item(), number + 60


def _host_call(number: int) -> Outcome:
    (same,) = mx.host_call(lambda view: view, [_ramp(number, mx.gpu)], [(SIZE,)], [mx.int64])
    return _summed(same, number, mx.gpu)


def _event(number: int) -> Outcome:
    event, stream = mx.Event(), _other_gpu_stream()
    try:
        event.wait(1, stream)
        ramp = _ramp(number, stream)
        mx.async_eval(ramp)
        if ramp.is_ready():
            return "a result before the event", "one after it"
    finally:
        event.signal(1)
    return _summed(ramp, number, mx.gpu)


def _replayed(number: int) -> Outcome:
    """A chain of kernels that is run again and again becomes a CUDA graph."""
    with mx.stream(mx.gpu):
        x = _ramp(number, mx.gpu)
        for _ in range(8):
            x = x[::-1] - x.min() + x.max() - (SIZE - 1)
        return _summed(x, number, mx.gpu)


def _bad_index(number: int) -> Outcome:
    try:
        return mx.take(_ramp(0, mx.gpu), mx.array(SIZE + number), stream=mx.gpu).item(), IndexError
    except IndexError:
        return IndexError, IndexError


EDGES: dict[str, Callable[[int], Outcome]] = {
    "CPU to GPU": lambda number: _summed(_ramp(number, mx.cpu), number, mx.gpu),
    "GPU to CPU": lambda number: _summed(_ramp(number, mx.gpu), number, mx.cpu),
    "GPU stream to GPU stream": lambda n: _summed(_ramp(n, _other_gpu_stream()), n, mx.gpu),
    "a read after eval": _after_eval,
    "20 round trips": _alternating,
    "a host call": _host_call,
    "an event": _event,
    "a replayed chain": _replayed,
    "an index out of range": _bad_index,
}
