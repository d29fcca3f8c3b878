"""Timing, checking and reporting."""

import contextlib
import dataclasses
import statistics
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import mlx_like.core as mx
import numpy as np

from benchmarks.sides import OURS, Floats, Function, Side, side_named

ROUNDS = 7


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
        self.times: list[float] = []
        self.first_call, result = self._run(1)
        self._check(result)

    def time_a_round(self) -> None:
        """From the first call to the last result, after one call that wakes the side up."""
        time.sleep(self.contest.rest)
        self._run(1)
        seconds, result = self._run(self.contest.calls)
        self.times.append(seconds / self.contest.calls / self.contest.units)
        if len(self.times) == ROUNDS:
            self._check(result)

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


class Report:
    """Prints figures as they come, and collects the targets for the end."""

    def __init__(self, peers: list[str]) -> None:
        self.peers = peers
        self.targets: list[tuple[str, str, str]] = []
        self.failures: list[str] = []

    def heading(self, title: str) -> None:
        print(f"\n{title}", flush=True)

    def line(self, name: str, figure: object, remark: str = "") -> None:
        print(f"  {name:<36}{figure!s:>12}   {remark}".rstrip(), flush=True)

    def target(self, wanted: str, met: bool, figure: str) -> None:
        self.targets.append(("met" if met else "MISSED", wanted, figure))

    def skip(self, wanted: str, reason: str) -> None:
        self.targets.append(("skipped", wanted, reason))

    def speed_target(self, wanted: str, times: dict[str, float], peer: str, least: float) -> None:
        """Met if the peer takes at least `least` times as long as we do."""
        if absent := [name for name in (OURS, peer) if name not in times]:
            self.skip(wanted, f"no time for {' or '.join(absent)}")
            return
        ours, theirs = times[OURS], times[peer]
        figure = f"{duration(ours)} against {duration(theirs)}: {theirs / ours:.2f}x"
        self.target(wanted, theirs / ours >= least, figure)

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Reports an exception, and lets the rest of the run go on."""
        try:
            yield
        except Exception:
            print(f"{name} FAILED\n{traceback.format_exc(-3)}", flush=True)
            self.failures.append(name)

    def race(self, contest: Contest) -> dict[str, float]:
        """The median time of each side that gave the right result."""
        self.heading(contest.title)
        runners = {}
        for name in [OURS, *(peer for peer in contest.peers if peer in self.peers)]:
            with self.attempt(f"{contest.title}: {name}"):
                try:
                    side = side_named(name)
                except ImportError as error:
                    self.line(name, "absent", str(error))
                    continue
                runners[name] = Runner(contest, side)
        # The sides take turns, so that heat and other load fall on all of them alike.
        for _ in range(ROUNDS):
            for name in list(runners):
                with self.attempt(f"{contest.title}: {name}"):
                    runner = runners.pop(name)
                    runner.time_a_round()
                    runners[name] = runner

        times = {name: statistics.median(runner.times) for name, runner in runners.items()}
        for name, runner in runners.items():
            ratio = f"{times[name] / times[OURS]:7.2f}x our time   " if OURS in times else ""
            remark = f"{ratio}first call {duration(runner.first_call)}"
            self.line(f"{name} {runner.side.version}", duration(times[name]), remark)
        return times

    def summarise(self) -> None:
        self.heading("Targets")
        for verdict, wanted, figure in self.targets:
            print(f"  {verdict:<8}{wanted:<60}{figure}")
        for name in self.failures:
            print(f"  {'FAILED':<8}{name}")
