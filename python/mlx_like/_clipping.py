"""Clipping of gradients by their joint norm."""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import mlx_like.core as mx
from mlx_like.utils import tree_flatten, tree_map


def _sum_of_squares(x: mx.array) -> mx.array:
    # In float16, the square of 256 is already infinite.
    return mx.square(x.astype(mx.result_type(x.dtype, mx.float32))).sum()


def clip_by_norm(
    op: str, gradients: Any, max_norm: float, combine: Callable[[mx.array], mx.array] | None = None
) -> tuple[Any, mx.array]:
    """The clipped tree and its norm before. `combine` adds other members' squares to these."""
    if max_norm < 0:
        raise ValueError(f"[{op}] `max_norm` is {max_norm}, but must not be negative.")
    leaves = [leaf for _, leaf in tree_flatten(gradients)] or [mx.array(0.0)]
    squares = reduce(mx.add, map(_sum_of_squares, leaves))
    norm = mx.sqrt(combine(squares) if combine else squares)
    factor = cache(mx.minimum(max_norm / (norm + 1e-6), 1.0).astype)
    dtype = reduce(mx.result_type, {leaf.dtype for leaf in leaves})
    if not mx.issubdtype(dtype, mx.inexact):
        return tree_map(lambda g: g * factor(norm.dtype), gradients), norm
    clipped = tree_map(lambda g: g * factor(g.dtype), gradients)
    # The norm of finite float16 gradients need not fit in float16.
    return clipped, norm if dtype == mx.float16 else norm.astype(dtype)
