"""The gated delta rule in chunks. Our float32 kernels, which go token by token, check it."""

from collections.abc import Callable

import mlx_like.core as mx

from benchmarks.beside_torch import CALLS, normal
from benchmarks.harness import Report, Round, timed
from benchmarks.sides import OURS

KEY_HEADS, HEADS, WIDTH = 16, 32, 128
# Of the largest magnitude.
TOLERANCE = 0.03

Arrays = list[mx.array]


def operands(length: int) -> Arrays:
    q, k = (normal(1, length, KEY_HEADS, WIDTH, scale=WIDTH**-0.5) for _ in "qk")
    decays, rates = (mx.random.uniform(low, 1, (1, length, HEADS)) for low in (0.9, 0))
    mx.eval(decays, rates)
    return [q, k, normal(1, length, HEADS, WIDTH), decays, rates]


def forward(inputs: Arrays) -> Arrays:
    q, k, v, decays, rates = inputs
    return list(mx.fast.gated_delta_update(q, k, v, decays, rates))


def backward(inputs: Arrays) -> Arrays:
    """It needs nothing of the forward pass, which therefore does not run. v stands in for dy."""
    return list(mx.vjp(lambda *given: forward([*given])[0], inputs, [inputs[2]])[1])


def measure(report: Report, work: Callable[[Arrays], Arrays], inputs: Arrays) -> None:
    def own_side() -> Round:
        expected = work([x.astype(mx.float32) for x in inputs])
        for found, wanted in zip(work(inputs), expected, strict=True):
            if not (error := abs(found - wanted).max() / abs(wanted).max()) < TOLERANCE:
                raise AssertionError(f"A result of shape {found.shape} is off by {error}.")
        return lambda: timed(lambda: mx.async_eval(work(inputs)), CALLS, mx.synchronize)

    shapes = f"bfloat16 {inputs[2].shape} with {KEY_HEADS} key heads"
    title = f"The gated delta rule {work.__name__}, {shapes}"
    report.take_turns(report.prepare(title, {OURS: own_side}))


def gated_delta(report: Report) -> None:
    mx.random.seed(0)
    for length in (2048, 8192):
        inputs = operands(length)
        for work in (forward, backward):
            measure(report, work, inputs)
