"""`python -m mlx_like --check`: tests the GPU beside the CPU, and times it beside its bounds."""

import time
from collections.abc import Callable
from functools import partial

import mlx_like.core as mx
from mlx_like._check.edges import EDGES
from mlx_like._check.kernels import KERNELS, Inputs, Kernel

# The largest difference from the CPU, as a part of the largest value. Integers must be equal.
TOLERANCES = {mx.bfloat16: 2**-5, mx.float16: 2**-8, mx.float32: 2**-12, mx.complex64: 2**-12}
REPEATS = 10

Result = mx.array | list[mx.array]


class MismatchError(Exception):
    """The GPU gave a wrong answer."""


def check(shrink: int = 1) -> bool:
    """Prints a line for each case, and says whether all passed. `shrink` divides their sizes."""
    inputs, bounds = Inputs(shrink), Bounds()
    passed = [
        _attempt(name, partial(_kernel, case, inputs, bounds)) for name, case in KERNELS.items()
    ]
    print(f"\n{bounds}\n")
    passed += [_attempt(name, partial(_edge, case)) for name, case in EDGES.items()]
    print(f"\n{sum(passed)} of {len(passed)} checks passed.")
    return all(passed)


class Bounds:
    """What the card can do in a second. A rate that it does not state is the first one measured."""

    def __init__(self) -> None:
        self.stated_bytes = float(mx.device_info(mx.gpu).get("memory_bandwidth", 0))
        self.bytes = self.stated_bytes
        self.flops = 0.0

    def least_seconds(self, moved: int, flops: int, measured: float) -> float:
        self.bytes = self.bytes or moved / measured
        self.flops = self.flops or flops / measured
        return max(moved / self.bytes, flops / self.flops if flops else 0)

    def __str__(self) -> str:
        source = "the memory's clock and width" if self.stated_bytes else "the first kernel"
        return (
            f"The bounds take {self.bytes / 1e9:,.0f} GB/s, from {source},\n"
            f"and {self.flops / 1e12:,.1f} TFLOP/s, from the bfloat16 matmul."
        )


def _attempt(name: str, case: Callable[[], str]) -> bool:
    print(f"{name:30}", end="", flush=True)
    try:
        print(f"ok      {case()}")
    except Exception as error:
        print(f"FAILED  {type(error).__name__}: {error}")
        return False
    return True


def _kernel(case: Kernel, inputs: Inputs, bounds: Bounds) -> str:
    with mx.stream(mx.cpu):
        operands = case.operands(inputs)
        mx.eval(operands)
    with mx.stream(mx.gpu):
        first = _listed(case.function(*operands))
        mx.async_eval(first)
    with mx.stream(mx.cpu):
        difference = _compare(first, _listed(case.function(*operands)))

    seconds = float("inf")
    with mx.stream(mx.gpu):
        for _ in range(1 if inputs.shrink > 1 else 3):
            start = time.perf_counter()
            for _ in range(REPEATS):
                last = _listed(case.function(*operands))
                mx.async_eval(last)
            mx.eval(last)
            seconds = min(seconds, (time.perf_counter() - start) / REPEATS)
    if not all(
        mx.array_equal(a, b, stream=mx.cpu).item() for a, b in zip(first, last, strict=True)
    ):
        raise MismatchError("two runs on the GPU differ")

    moved = sum(array.nbytes for array in (*operands, *first))
    bound = bounds.least_seconds(moved, case.flops(*operands), seconds)
    return f"{seconds * 1e6:9,.0f} us   bound {bound * 1e6:7,.0f} us   difference {difference:.0e}"


def _listed(result: Result) -> list[mx.array]:
    return [result] if isinstance(result, mx.array) else list(result)


def _compare(results: list[mx.array], references: list[mx.array]) -> float:
    worst = 0.0
    for result, reference in zip(results, references, strict=True):
        if reference.dtype not in TOLERANCES:
            if wrong := (result != reference).sum().item():
                raise MismatchError(f"{wrong} of {reference.size} elements differ from the CPU's")
            continue
        wide = reference.astype(mx.result_type(reference.dtype, mx.float32))
        difference = float(mx.abs(result - wide).max() / mx.abs(wide).max())
        if not difference <= TOLERANCES[reference.dtype]:
            raise MismatchError(f"it differs from the CPU by {difference:.1e} of the largest value")
        worst = max(worst, difference)
    return worst


def _edge(case: Callable[[int], tuple[object, object]]) -> str:
    """Each round has other values, so that a read that comes too early shows."""
    seconds = float("inf")
    for number in range(2 * REPEATS):
        start = time.perf_counter()
        result, expected = case(number)
        seconds = min(seconds, time.perf_counter() - start)
        if result != expected:
            raise MismatchError(f"round {number} gave {result}, not {expected}")
    return f"{seconds * 1e6:9,.0f} us"
