"""Races whose inputs are made on the GPU, and whose results torch checks."""

import importlib
from collections.abc import Callable
from typing import Any

import mlx_like.core as mx
import numpy as np

from benchmarks.floors import report_floor
from benchmarks.harness import Report, Round, timed
from benchmarks.sides import OURS

CALLS = 20


def normal(*shape: int, scale: float = 1) -> mx.array:
    x = mx.random.normal(shape, scale=scale).astype(mx.bfloat16)
    mx.eval(x)
    return x


def race(
    report: Report,
    title: str,
    ours: Callable[[], Any],
    theirs: Callable[[Any], Callable[[], Any]],
    *,
    units: int = 1,
    tolerance: float = 0.05,
    moved: float = 0,
    operations: float = 0,
) -> None:
    """Each side gives a list of arrays. `theirs` is given the module of torch's models.

    A call does `units` of the work that is reported, and whose floor the last two describe.
    """

    def peer_side() -> Round:
        peer = importlib.import_module("benchmarks.models.in_torch")
        run = theirs(peer)
        for our, their in zip(ours(), run(), strict=True):
            actual, expected = np.array(our[0].astype(mx.float32)), their[0].detach().float().cpu()
            expected = expected.reshape(actual.shape)
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
        return lambda: timed(run, CALLS, peer.torch.cuda.synchronize) / units

    def own_side() -> Round:
        return lambda: timed(lambda: mx.async_eval(ours()), CALLS, mx.synchronize) / units

    times = report.take_turns(report.prepare(title, {OURS: own_side, "torch": peer_side}))
    report_floor(report, times.get(OURS), moved, operations)
