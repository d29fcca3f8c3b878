"""Clipping of gradients by their joint norm."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import mlx_like.core as mx
from mlx_like.utils import tree_flatten, tree_map


def _sum_of_squares(x: mx.array) -> mx.array:
    # The square of any gradient but a float16 one may be beyond float32.
    sizes = mx.abs(x) if x.dtype == mx.complex64 else x
    return mx.square(sizes.astype(mx.float32 if x.dtype == mx.float16 else mx.float64)).sum()


def clip_by_norm(
    op: str, gradients: Any, max_norm: float, combine: Callable[[mx.array], mx.array] | None = None
) -> tuple[Any, mx.array]:
    """The clipped tree and its norm before. `combine` adds other members' squares to these."""
    if max_norm < 0:
        raise ValueError(f"[{op}] `max_norm` is {max_norm}, but must not be negative.")
    leaves = [leaf for _, leaf in tree_flatten(gradients)] or [mx.array(0.0)]
    squares = reduce(mx.add, map(_sum_of_squares, leaves))
    norm = mx.sqrt(combine(squares.astype(mx.float64)) if combine else squares)
    dtype = reduce(mx.result_type, {leaf.dtype for leaf in leaves})
    wide = mx.float64 if dtype == mx.float64 else mx.float32
    factor = mx.minimum(max_norm / (norm + 1e-6), 1.0).astype(wide)
    if not mx.issubdtype(dtype, mx.floating):
        return tree_map(lambda g: g * factor, gradients), norm.astype(wide)
    clipped = tree_map(lambda g: (g * factor).astype(g.dtype), gradients)
    # The norm of finite float16 gradients need not fit in float16.
    return clipped, norm.astype(wide if dtype == mx.float16 else dtype)
