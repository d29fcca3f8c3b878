"""Kernels that memory bounds: row kernels beside a copy, and reductions beside the peers."""

from collections.abc import Callable
from typing import Any

import mlx_like.core as mx
import numpy as np

from benchmarks.floors import report_floor
from benchmarks.harness import Contest, Report, counting
from benchmarks.kernels import GELU_SHAPE, SAMPLE, gelu_of, normal
from benchmarks.sides import OURS, Floats, Function, side_named

SQUARE = (8192, 8192)


def layer_norm(xp: Any, x: Any, weight: Any, bias: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    variance = (centred * centred).mean(-1, keepdims=True)
    return centred * (1 / xp.sqrt(variance + 1e-5)) * weight + bias


def rms_norm(xp: Any, x: Any, weight: Any, _: Any) -> Any:
    return x * (1 / xp.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)) * weight


def softmax(xp: Any, x: Any, *_: Any) -> Any:
    weights = xp.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def gelu(xp: Any, x: Any, *_: Any) -> Any:
    return gelu_of(xp)(x)


def copy_rate(report: Report) -> float:
    """Bytes read and written in a second by the faster side's copy."""
    x = normal(*SQUARE)
    contest = Contest(
        f"A copy, float32 {SQUARE}",
        peers=("torch",),
        function=lambda side: (lambda x: x * 1) if side.xp is mx else (lambda x: x.clone()),
        inputs=(x,),
        expected=x[::SAMPLE],
        tolerance=0,
        sample=SAMPLE,
        calls=50,
    )
    return 2 * x.nbytes / min(report.race(contest).values())


def one_kernel(report: Report) -> None:
    rate = copy_rate(report)

    def measure(name: str, function: Function, inputs: tuple[Floats, ...], dtype: str) -> None:
        contest = Contest(
            f"{name} written out, {dtype} {inputs[0].shape}",
            peers=(),
            function=lambda _: lambda *given: function(mx, *given),
            inputs=inputs,
            expected=expected(function, inputs),
            tolerance=0.04 if dtype == "bfloat16" else 0,
            sample=SAMPLE,
            dtype=dtype,
            calls=50,
        )
        seconds = report.race(contest)[OURS]
        arrays = [side_named(OURS).array(values, dtype) for values in inputs]
        with counting() as counts:
            mx.eval(function(mx, *arrays))
        share, kernels = 2 * arrays[0].nbytes / seconds / rate, counts["kernels"]
        report.line("our kernels", kernels, f"at {share:.0%} of a copy's bandwidth")

    def expected(function: Function, inputs: tuple[Floats, ...]) -> Any:
        if len(inputs) == 1:
            return inputs[0].T[::SAMPLE]
        return function(np, inputs[0][::SAMPLE].astype(np.float64), *inputs[1:])

    vectors = normal(2, GELU_SHAPE[1], scale=0.5)
    inputs = (normal(*GELU_SHAPE), *vectors)
    for function in (gelu, layer_norm, softmax, rms_norm):
        measure(function.__name__, function, inputs, "bfloat16")
    measure("transpose", lambda _, x: mx.contiguous(x.T), (normal(*SQUARE),), "float32")


def odd_rows(report: Report) -> None:
    rows, width = GELU_SHAPE[0], GELU_SHAPE[1] + 1
    x, vectors = normal(rows, width), normal(2, width, scale=0.5)
    contest = Contest(
        f"layer_norm written out, bfloat16 {x.shape}",
        peers=("torch.compile", "jax.jit"),
        function=lambda side: lambda *given: layer_norm(side.xp, *given),
        inputs=(x, *vectors),
        expected=layer_norm(np, x[::SAMPLE].astype(np.float64), *vectors),
        tolerance=0.04,
        sample=SAMPLE,
        dtype="bfloat16",
        calls=50,
    )
    report_floor(report, report.race(contest).get(OURS), moved=4 * x.size)


def reductions(report: Report) -> None:
    def measure(
        name: str, x: Floats, function: Function, check: Callable[[Any], Any], tolerance: float
    ) -> None:
        contest = Contest(
            f"{name}, float32 {x.shape}",
            peers=("torch", "cupy"),
            function=lambda side: lambda x: function(side.xp, x),
            inputs=(x,),
            expected=check(x)[::SAMPLE],
            tolerance=tolerance,
            sample=SAMPLE,
        )
        report.race(contest)

    def exactly(function: Function) -> Callable[[Any], Any]:
        return lambda x: function(np, x.astype(np.float64))

    x = np.abs(normal(*SQUARE))
    for name, values, function in (
        ("sum", x, lambda _, x: x.sum().reshape(1)),
        ("sum over axis 0", x, lambda _, x: x.sum(0)),
        ("cumsum", x.reshape(-1), lambda xp, x: xp.cumsum(x, 0)),
    ):
        measure(name, values, function, exactly(function), 1e-4)
    places = np.random.default_rng(0).permutation(1 << 24)
    distinct = places.astype(np.float32) - (1 << 23)

    def order(_: Any) -> Any:
        positions = np.empty_like(places)
        positions[places] = np.arange(len(places))
        return positions

    measure("argsort", distinct, lambda xp, x: xp.argsort(x), order, 0)
