"""What it costs to cross from one stream to another."""

import math
import statistics
import time
from typing import Any

import mlx_like.core as mx
import numpy as np

from benchmarks.harness import ROUNDS, Contest, Report, counting, duration
from benchmarks.sides import Function, Side


def products_lasting(seconds: float) -> tuple[mx.array, int]:
    """A matrix that is its own square, and how many products of it keep the device so long."""
    size = 1024
    while True:
        matrix = mx.array(np.full((size, size), 1 / size, np.float32))
        times = []
        for _ in range(4):
            start = time.perf_counter()
            mx.eval(matrix @ matrix)
            times.append(time.perf_counter() - start)
        if min(times) > seconds / 32:
            return matrix, math.ceil(seconds / min(times))
        size *= 2


def async_eval(report: Report) -> None:
    for producer, consumer, name in [
        (mx.cpu, mx.gpu, "a GPU op after 200 ms of CPU work"),
        (mx.gpu, mx.cpu, "a CPU op after 200 ms of GPU work"),
    ]:
        report.heading(f"async_eval of {name}")
        blocked, totals = [], []
        with mx.stream(producer):
            matrix, count = products_lasting(0.2)
            for _ in range(1 + ROUNDS):
                x = matrix
                for _ in range(count):
                    x = x @ matrix
                y = mx.add(x.sum(axis=0), 1, stream=consumer)
                start = time.perf_counter()
                mx.async_eval(y)
                blocked.append(time.perf_counter() - start)
                mx.eval(y)
                totals.append(time.perf_counter() - start)
                np.testing.assert_allclose(np.array(y), 2, rtol=1e-5)
        median = statistics.median(blocked[1:])
        others = f"worst {duration(max(blocked[1:]))}, first call {duration(blocked[0])}"
        report.line("caller back after", duration(median), others)
        work = f"{count} products of {matrix.shape}"
        report.line("result ready after", duration(statistics.median(totals[1:])), work)
        report.target(f"{name}: back in 200 us", median < 200e-6, duration(median))


def hop(report: Report) -> None:
    rounds = 100

    def hops_of(side: Side) -> Function:
        def hops(x: Any) -> Any:
            for _ in range(rounds):
                x = side.hop(x)
            return x

        return hops

    # Each hop halves the distance to 1, so only from so far away does every hop show in the result.
    x = np.random.default_rng(0).random(256, np.float32) * np.float32(2.0 ** (rounds + 8))
    contest = Contest(
        "GPU to CPU to GPU over 256 floats, building included, per hop",
        peers=("torch", "cupy", "jax"),
        function=hops_of,
        inputs=(x,),
        expected=(x.astype(np.float64) - 1) / 2.0**rounds + 1,
        tolerance=1e-5,
        calls=2,
        units=rounds,
    )
    report.speed_target("hop: 2.5x faster than torch", report.race(contest), "torch", 2.5)


def edges(report: Report) -> None:
    total, warm_up, at_a_time = 100_000, 20_000, 200
    # Once round the ring is one edge of each kind.
    ring = [mx.new_stream(device) for device in (mx.gpu, mx.gpu, mx.cpu, mx.cpu)]

    def cross(x: mx.array, count: int) -> mx.array:
        for _ in range(count // at_a_time):
            for stream in ring * (at_a_time // len(ring)):
                x = mx.add(x, 1, stream=stream)
            mx.eval(x)
        return x

    report.heading(f"{total:,} edges of all four kinds, after {warm_up:,} to warm up")
    x = cross(mx.array([0] * 256), warm_up)
    with counting() as counts:
        start = time.perf_counter()
        x = cross(x, total)
        seconds = time.perf_counter() - start
    np.testing.assert_array_equal(np.array(x), warm_up + total)
    events, allocations = counts["cuda_events_created"], counts["driver_allocations"]
    report.line("per edge, building included", duration(seconds / total))
    report.line("events created", events)
    report.line("driver allocations", allocations)
    report.target(
        "edges: no event created, no driver allocation",
        events == allocations == 0,
        f"{events} events, {allocations} allocations",
    )
