"""What a compiled step costs the host. The arrays are tiny, since that cost is by their number."""

import statistics
import time

import mlx_like.core as mx
import numpy as np

from benchmarks.harness import Report, duration

ARRAYS, OPS_EACH, STEPS = 200, 10, 300


def advance(state: list[mx.array]) -> list[mx.array]:
    for _ in range(OPS_EACH // 2):
        state = [x * 0.5 + 1 for x in state]
    return state


def step(report: Report) -> None:
    report.heading(f"A step of {ARRAYS * OPS_EACH:,} ops on {ARRAYS} arrays: medians of {STEPS}")
    for name, function in (("as written", advance), ("compiled", mx.compile(advance))):
        state, times = [mx.full(16, float(number)) for number in range(ARRAYS)], []
        for _ in range(STEPS):
            mx.eval(state)
            start = time.perf_counter()
            state = function(state)
            built = time.perf_counter()
            mx.async_eval(state)
            times.append((built - start, time.perf_counter() - start))
        np.testing.assert_allclose(np.array(mx.stack(state)), 2, rtol=1e-6)
        building, both = map(statistics.median, zip(*times, strict=True))
        report.line(name, duration(both), f"{duration(building)} of it building")
