"""The least time in which this card could do some work, from two rates that are measured on it."""

import functools

import mlx_like.core as mx

from benchmarks.harness import Report, timed

SIDE = 8192


@functools.cache
def memory_rate() -> float:
    """Bytes a second, in a sum of far more than the caches hold."""
    x = mx.random.uniform(shape=(2 * SIDE, 4 * SIDE))
    mx.eval(x)
    return x.nbytes / min(timed(lambda: mx.async_eval(x.sum(1)), 5, mx.synchronize) for _ in "123")


@functools.cache
def arithmetic_rate() -> float:
    """Multiplications and additions a second, in a large product of bfloat16."""
    x = mx.random.normal((SIDE, SIDE), dtype=mx.bfloat16)
    mx.eval(x)
    return 2 * SIDE**3 / timed(lambda: mx.async_eval(x @ x.T), 10, mx.synchronize)


def report_floor(
    report: Report, ours: float | None, moved: float = 0, operations: float = 0
) -> None:
    """For work that must move so many bytes, and do so many operations on tensor cores."""
    bounds = {}
    if moved:
        bounds[f"memory, at {memory_rate() / 1e12:.2f} TB/s"] = moved / memory_rate()
    if operations:
        rate = arithmetic_rate()
        bounds[f"arithmetic, at {rate / 1e12:.0f} TFLOP/s"] = operations / rate
    if bounds:
        reason = max(bounds, key=bounds.__getitem__)
        report.beside("the floor", bounds[reason], ours, reason)
