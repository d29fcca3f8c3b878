"""Choosing the largest of a row, and adding into rows that many indices share."""

from collections.abc import Callable
from typing import Any

import mlx_like.core as mx

from benchmarks.beside_torch import race
from benchmarks.harness import Report

Run = Callable[[], Any]
UPDATES = 1 << 24


def top_k(report: Report) -> None:
    def measure(rows: int, length: int, k: int) -> None:
        x = mx.random.normal((rows, length))
        mx.eval(x)

        def in_torch(peer: Any) -> Run:
            given = peer.copied(x)
            return lambda: [given.topk(k).values]

        title = f"The top {k} of each row, float32 {x.shape}"
        race(report, title, lambda: [mx.topk(x, k)[:, ::-1]], in_torch, tolerance=0, moved=x.nbytes)

    mx.random.seed(0)
    for case in ((1, 151936, 40), (32, 151936, 40), (16384, 128, 8), (256, 1 << 20, 10)):
        measure(*case)


def scatter_add(report: Report) -> None:
    def measure(bins: int, width: int) -> None:
        places = mx.random.randint(0, bins, (UPDATES // width,))
        # Sums of small integers are the same in any order.
        updates = mx.random.randint(-4, 5, (len(places), width)).astype(mx.float32)
        mx.eval(places, updates)

        def in_torch(peer: Any) -> Run:
            where, given = peer.copied(places), peer.copied(updates)
            return lambda: [given.new_zeros(bins, width).index_add_(0, where, given)[None]]

        race(
            report,
            f"Scatter-add of float32 {updates.shape} into {bins:,} rows",
            lambda: [mx.zeros((bins, width)).at[places].add(updates)[None]],
            in_torch,
            tolerance=0,
            moved=places.nbytes + updates.nbytes,
        )

    mx.random.seed(0)
    for case in ((16, 1), (1 << 16, 1), (1000, 128)):
        measure(*case)
