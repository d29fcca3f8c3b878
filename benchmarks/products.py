"""The products of today's models: packed, routed, of odd extents, and in float32."""

import functools
from collections.abc import Callable
from typing import Any

import mlx_like.core as mx

from benchmarks.beside_torch import normal, race
from benchmarks.harness import Report
from benchmarks.kernels import matmul_contest

Run = Callable[[], Any]
Packed = tuple[mx.array, mx.array, mx.array]
# Small products go round so many weights that none is still in the cache.
COPIES = 24


def packed(*shape: int) -> Packed:
    codes, scales, biases = mx.quantize(normal(*shape, scale=shape[-1] ** -0.5))
    mx.eval(codes, scales, biases)
    return codes, scales, biases


def size_of(parts: Packed) -> int:
    return sum(part.nbytes for part in parts)


def low_bit(report: Report) -> None:
    mx.random.seed(0)
    n, k = 12288, 4096
    weights = [packed(n, k) for _ in range(COPIES)]

    @functools.cache
    def unpacked(peer: Any) -> list[Any]:
        return [peer.copied(mx.dequantize(*parts)).T for parts in weights]

    def measure(x: mx.array) -> None:
        def in_torch(peer: Any) -> Run:
            given = peer.copied(x)
            return lambda: [given @ w for w in unpacked(peer)]

        race(
            report,
            f"{x.shape} by {(k, n)} in 4 bits; torch's weights are bfloat16",
            lambda: [mx.quantized_matmul(x, *parts) for parts in weights],
            in_torch,
            units=COPIES,
            moved=size_of(weights[0]),
            operations=2 * x.size * n,
        )

    for rows in (1, 8, 16, 32, 64, 128, 512, 2048):
        measure(normal(rows, k))


def experts(report: Report) -> None:
    mx.random.seed(0)
    count, n, k = 128, 768, 2048
    parts = packed(count, n, k)
    dense = mx.dequantize(*parts).swapaxes(1, 2)
    mx.eval(dense)

    def measure(rows: int) -> None:
        x, each = normal(rows, 1, k), rows // count
        chosen = mx.arange(rows, dtype=mx.uint32) // each
        mx.eval(chosen)
        routing: dict[str, Any] = {"rhs_indices": chosen, "sorted_indices": True}

        def in_torch(peer: Any) -> Run:
            given, w = peer.copied(x[:, 0]), peer.copied(dense.swapaxes(1, 2)).transpose(1, 2)
            ends = peer.copied(mx.arange(each, rows + 1, each))
            return lambda: [peer.torch._grouped_mm(given, w, ends)]

        for name, ours, size in (
            ("bfloat16", lambda: [mx.gather_mm(x, dense, **routing)], dense.nbytes),
            ("4 bits", lambda: [mx.gather_qmm(x, *parts, **routing)], size_of(parts)),
        ):
            title = f"{rows:,} rows by {count} experts of {(k, n)} in {name}; torch's are bfloat16"
            moved = size + 2 * rows * (k + n)
            race(report, title, ours, in_torch, moved=moved, operations=2 * rows * k * n)

    measure(256)
    measure(16384)


def vocabulary(report: Report) -> None:
    mx.random.seed(0)
    words, padding = 50257, 47
    x, w = normal(16384, 768), normal(words, 768, scale=768**-0.5)

    def in_torch(peer: Any) -> Run:
        given, padded = peer.copied(x), peer.copied(mx.pad(w, ((0, padding), (0, 0)))).T
        return lambda: [(given @ padded)[:, :words]]

    title = f"Logits of {x.shape} for {words:,} tokens; torch has {words + padding:,}"
    race(report, title, lambda: [x @ w.T], in_torch, operations=2 * x.size * words)


def float32(report: Report) -> None:
    report.race(matmul_contest("matmul, float32 4096^3", 4096, peers=("torch",), tolerance=1e-4))


def beside_fp8(report: Report) -> None:
    mx.random.seed(0)
    size = 8192
    x = normal(size, size, scale=size**-0.25)

    def in_torch(peer: Any) -> Run:
        torch = peer.torch
        given, one = peer.copied(x).to(torch.float8_e4m3fn), torch.ones((), device="cuda")
        return lambda: [torch._scaled_mm(given, given.T, one, one, out_dtype=torch.bfloat16)]

    title = f"matmul, bfloat16 {size}^3; torch's factors are FP8"
    race(report, title, lambda: [x @ x.T], in_torch, tolerance=0.25)
