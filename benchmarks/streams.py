"""What it costs to cross from one stream to another."""

import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlx_like.core as mx
import numpy as np

from benchmarks.harness import ROUNDS, Contest, Report, counting, duration
from benchmarks.sides import Function, Side

Stage = Callable[[mx.array], mx.array]
BATCH_SIZE, STAGE_DEPTH = 128, 8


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
    with counting() as counts:
        report.race(contest)
    hops = counts["kernels"] / 2
    report.line("hops on which our GPU stream parked", f"{counts['parks'] / hops:.0%}")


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


def million_hops(report: Report) -> None:
    total, warm_up, at_a_time = 1_000_000, 50_000, 100

    def hops(x: mx.array, count: int) -> mx.array:
        for _ in range(count // at_a_time):
            for _ in range(at_a_time):
                x = mx.subtract(x + 2, 1, stream=mx.cpu)
            mx.eval(x)
        return x

    def megabytes() -> dict[str, float]:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        sizes = {"resident": pages * os.sysconf("SC_PAGE_SIZE") / 1e6}
        for device in (mx.gpu, mx.cpu):
            with mx.stream(device):
                pooled = mx.get_active_memory() + mx.get_cache_memory()
            sizes[f"{device.name} pool"] = pooled / 1e6
        return sizes

    report.heading(f"{total:,} hops, after {warm_up:,} to warm up")
    x = hops(mx.array([0] * 256), warm_up)
    before, start = megabytes(), time.perf_counter()
    x = hops(x, total)
    seconds, after = time.perf_counter() - start, megabytes()
    np.testing.assert_array_equal(np.array(x), warm_up + total)
    report.line("per hop, building included", duration(seconds / total))
    for name, size in after.items():
        report.line(name, f"{size:.1f} MB", f"from {before[name]:.1f} MB")


def run_batches(stage: Stage, batches: list[mx.array]) -> tuple[float, list[mx.array]]:
    start, results = time.perf_counter(), []
    for batch in batches:
        results.append(stage(batch))
        mx.async_eval(results[-1])
    mx.eval(results)
    return time.perf_counter() - start, results


def stage_lasting(seconds: float, device: mx.DeviceType, batches: list[mx.array]) -> Stage:
    """Rolls a batch's columns by STAGE_DEPTH, with products of as many copies as take so long."""
    roll = mx.array(np.roll(np.eye(BATCH_SIZE, dtype=np.float32), 1, axis=1))
    copies = 4

    def stage(batch: mx.array) -> mx.array:
        with mx.stream(device):
            x = mx.tile(batch, (copies, 1))
            for _ in range(STAGE_DEPTH):
                x = x @ roll
            return x.reshape(copies, *batch.shape).max(axis=0)

    for _ in range(8):
        each = min(run_batches(stage, batches)[0] for _ in range(3)) / len(batches)
        if abs(each / seconds - 1) < 0.03:
            break
        copies = max(1, round(copies * seconds / each))
    return stage


def pipeline(report: Report) -> None:
    values = np.random.default_rng(0).integers(100, size=(100, BATCH_SIZE, BATCH_SIZE))
    batches = [mx.array(batch, mx.float32) for batch in values]
    on_cpu, on_gpu = (stage_lasting(2e-3, device, batches[:10]) for device in (mx.cpu, mx.gpu))
    runs: dict[str, tuple[Stage, int]] = {
        "the CPU stage alone": (on_cpu, 1),
        "the GPU stage alone": (on_gpu, 1),
        "both": (lambda batch: on_gpu(on_cpu(batch)), 2),
    }

    report.heading(f"{len(batches)} batches through a CPU stage and an equal GPU stage")
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(1 + ROUNDS):
        for name, (stage, count) in runs.items():
            seconds, results = run_batches(stage, batches)
            times[name].append(seconds)
            expected = np.roll(values, count * STAGE_DEPTH, axis=2)
            np.testing.assert_array_equal(np.array(mx.stack(results)), expected)
    medians = {name: statistics.median(rounds[1:]) for name, rounds in times.items()}
    for name, median in medians.items():
        report.line(name, duration(median))

    both = medians.pop("both")
    faster, slower = sorted(medians.values())
    remark = "but the stages could not be made equal" if faster < 0.75 * slower else ""
    report.line("both, over the slower stage", f"{both / slower:.2f}x", remark)


def idle(report: Report) -> None:
    report.heading("An idle process with six streams, three of them waiting")
    command = [sys.executable, "-m", "benchmarks.idle"]
    share = float(subprocess.check_output(command, cwd=Path(__file__).parents[1], timeout=120))
    report.line("share of a core", f"{share:.3%}")
