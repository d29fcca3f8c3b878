"""Timing, checking and reporting."""

import contextlib
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import mlx_like.core as mx
import numpy as np

from benchmarks.sides import OURS, Floats, Function, Side, side_named

ROUNDS = 7
# Runs a round, and gives its time.
Round = Callable[[], float]


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3f} {unit}"
    return f"{seconds * 1e6:.2f} us"


@contextlib.contextmanager
def counting() -> Iterator[dict[str, int]]:
    """A dict that, after the block, says how much each of our counters rose in it."""
    before = mx.counters()
    counts: dict[str, int] = {}
    yield counts
    counts.update({name: value - before[name] for name, value in mx.counters().items()})


def timed(call: Callable[[], object], count: int, wait: Callable[[], object]) -> float:
    """Seconds a call, from the first of them to the last result, after one that wakes the side."""
    call()
    wait()
    start = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - start) / count


def in_new_process(trial: str, cache: str) -> Any:
    """The figures of one of first_call.py's trials, with this folder as the kernel cache."""
    output = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.first_call", trial],
        cwd=Path(__file__).parents[1],
        # NVIDIA's compiler has a cache of its own.
        env=os.environ | {"MLX_LIKE_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"},
        timeout=120,
    )
    return json.loads(output)


@dataclasses.dataclass(frozen=True)
class Contest:
    """One piece of work for every side to do."""

    title: str
    peers: tuple[str, ...]
    function: Callable[[Side], Function]
    inputs: tuple[Floats, ...]
    # The rows `::sample` of the result, and the error allowed: relative, and also absolute.
    expected: Floats
    tolerance: float
    sample: int = 1
    dtype: str = "float32"
    # Calls in one round, and how many of the reported unit one call does.
    calls: int = 20
    units: int = 1
    # Seconds before each round, in which the last side's threads stop spinning.
    rest: float = 0


class Runner:
    """One side of a contest."""

    def __init__(self, contest: Contest, side: Side) -> None:
        self.contest, self.side = contest, side
        self.function = side.prepare(contest.function(side))
        self.inputs = [side.array(values, contest.dtype) for values in contest.inputs]
        self.rounds = 0
        self.first_call, result = self._run(1)
        self._check(result)

    def __call__(self) -> float:
        """From the first call to the last result, after one call that wakes the side up."""
        time.sleep(self.contest.rest)
        self._run(1)
        seconds, result = self._run(self.contest.calls)
        self.rounds += 1
        if self.rounds == ROUNDS:
            self._check(result)
        return seconds / self.contest.calls / self.contest.units

    def _run(self, calls: int) -> tuple[float, Any]:
        start = time.perf_counter()
        for _ in range(calls):
            result = self.function(*self.inputs)
        self.side.wait(result)
        return time.perf_counter() - start, result

    def _check(self, result: Any) -> None:
        actual = self.side.to_numpy(result[:: self.contest.sample])
        tolerance = self.contest.tolerance
        np.testing.assert_allclose(actual, self.contest.expected, rtol=tolerance, atol=tolerance)


class Outcome(NamedTuple):
    """The seconds of our side and of the peer's."""

    ours: float
    theirs: float


class Report:
    """Prints figures as they come, and keeps the failures for the end."""

    def __init__(self, peers: list[str]) -> None:
        self.peers = peers
        self.title = ""
        self.failures: list[str] = []
        self.outcomes: dict[str, Outcome] = {}

    def heading(self, title: str) -> None:
        self.title = title
        print(f"\n{title}", flush=True)

    def line(self, name: str, figure: object, remark: str = "") -> None:
        print(f"  {name:<36}{figure!s:>12}   {remark}".rstrip(), flush=True)

    def headline(self, name: str, times: dict[str, float], peer: str, side: str = OURS) -> None:
        """Keeps two of the times for the chart."""
        if side in times and peer in times:
            self.outcomes[name] = Outcome(times[side], times[peer])

    def beside(self, name: str, seconds: float, ours: float | None, remark: str = "") -> None:
        ratio = f"{seconds / ours:7.2f}x our time" if ours else ""
        self.line(name, duration(seconds), f"{ratio}   {remark}")

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Reports an exception, and lets the rest of the run go on."""
        try:
            yield
        except Exception:
            print(f"{name} FAILED\n{traceback.format_exc(-3)}", flush=True)
            self.failures.append(name)

    def prepare(self, title: str, makers: dict[str, Callable[[], Round]]) -> dict[str, Round]:
        """Makes our sides and the chosen peers'. A side's name is theirs up to its first comma."""
        self.heading(title)
        sides = {}
        for name, make in makers.items():
            if name.partition(",")[0] not in (OURS, *self.peers):
                continue
            with self.attempt(f"{title}: {name}"):
                try:
                    sides[name] = make()
                except ImportError as error:
                    self.line(name, "absent", str(error))
        return sides

    def take_turns(self, sides: dict[str, Round], rounds: int = ROUNDS) -> dict[str, float]:
        """The median time of each side that did not fail. Heat and other load fall on all alike."""
        samples: dict[str, list[float]] = {name: [] for name in sides}
        for _ in range(rounds):
            for name in list(samples):
                with self.attempt(f"{self.title}: {name}"):
                    earlier = samples.pop(name)
                    samples[name] = [*earlier, sides[name]()]
        times = {name: statistics.median(seconds) for name, seconds in samples.items()}
        for name, seconds in times.items():
            side = sides[name]
            first = f"first call {duration(side.first_call)}" if isinstance(side, Runner) else ""
            self.beside(name, seconds, times.get(OURS), first)
        return times

    def race(self, contest: Contest) -> dict[str, float]:
        """The median time of each side that gave the right result."""

        def maker(name: str) -> Callable[[], Round]:
            return lambda: Runner(contest, side_named(name))

        makers = {name: maker(name) for name in (OURS, *contest.peers)}
        return self.take_turns(self.prepare(contest.title, makers))

    def summarise(self) -> None:
        if self.failures:
            self.heading("These failed")
        for name in self.failures:
            print(f"  {name}")
