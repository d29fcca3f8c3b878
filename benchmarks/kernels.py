"""The cost of dispatch, of a fused kernel, and of a product."""

import tempfile
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.harness import Contest, Report, duration, in_new_process
from benchmarks.sides import Floats, Function

GELU_SHAPE = (16384, 4096)
# Large results are checked on every so many rows.
SAMPLE = 257


def normal(*shape: int, scale: float = 1) -> Floats:
    """Seeded float32 values that bfloat16 holds exactly."""
    values = np.random.default_rng(shape).standard_normal(shape, np.float32)
    values *= scale
    values.view(np.uint32)[...] &= 0xFFFF0000
    return values


def gelu_of(xp: ModuleType) -> Function:
    tanh = xp.tanh
    return lambda x: 0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def gelu_contest(title: str, x: Floats, **details: Any) -> Contest:
    return Contest(
        title,
        function=lambda side: gelu_of(side.xp),
        inputs=(x,),
        expected=gelu_of(np)(x[::SAMPLE].astype(np.float64)),
        sample=SAMPLE,
        **details,
    )


def matmul_contest(title: str, size: int, **details: Any) -> Contest:
    b = normal(size, size, scale=size**-0.25)
    a = b[::-1].copy()
    return Contest(
        title,
        function=lambda _: lambda a, b: a @ b,
        inputs=(a, b),
        expected=a[::SAMPLE].astype(np.float64) @ b,
        sample=SAMPLE,
        **details,
    )


def small_ops(report: Report) -> None:
    def chain(y: Any) -> Any:
        x = y
        for _ in range(500):
            x = x * y + y
        return x

    y = np.random.default_rng(0).random(1024, np.float32)
    contest = Contest(
        "1,000 small ops from Python, building included, per op",
        peers=("torch", "cupy", "jax"),
        function=lambda _: chain,
        inputs=(y,),
        expected=chain(y.astype(np.float64)),
        tolerance=1e-4,
        calls=3,
        units=1000,
    )
    report.race(contest)


def gelu_on_gpu(report: Report) -> None:
    contest = gelu_contest(
        f"GELU written out, bfloat16 {GELU_SHAPE}",
        normal(*GELU_SHAPE),
        peers=("torch", "torch.compile", "jax.jit"),
        dtype="bfloat16",
        tolerance=0.02,
        calls=50,
    )
    report.race(contest)

    with tempfile.TemporaryDirectory() as empty:
        first = in_new_process("gelu", empty)
    report.line("our first call, with an empty cache", duration(first["seconds"]))
    report.line("its compilations", first["compilations"])
    report.line("its kernels", first["kernels"])


def matmul_on_gpu(report: Report) -> None:
    contest = matmul_contest(
        "matmul, bfloat16 8192^3", 8192, peers=("torch", "jax"), dtype="bfloat16", tolerance=0.02
    )
    report.race(contest)


def gelu_on_cpu(report: Report) -> None:
    contest = gelu_contest(
        "GELU written out on the CPU, 2^24 floats",
        normal(1 << 24),
        peers=("numpy",),
        tolerance=1e-5,
        calls=3,
        rest=0.05,
    )
    report.race(contest)


def matmul_on_cpu(report: Report) -> None:
    contest = matmul_contest(
        "matmul on the CPU, float32 2048^3",
        2048,
        peers=("numpy",),
        tolerance=1e-4,
        calls=3,
        rest=0.15,
    )
    report.race(contest)
