"""What several kinds of layer need."""

import math
from collections.abc import Sequence

import mlx_like.core as mx
from mlx_like._precision import widened

Extents = int | Sequence[int]


def initial_weight(fan_in: int, *shape: int) -> mx.array:
    """Uniform within 1 / sqrt(fan_in) of 0."""
    bound = math.sqrt(1 / fan_in)
    return mx.random.uniform(-bound, bound, shape)


def for_each_axis(layer: object, name: str, value: Extents, count: int) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,) * count
    if len(values) != count:
        raise ValueError(
            f"[{type(layer).__name__}] `{name}` is {value}, but must be one integer or {count}."
        )
    return values


def at_least_float32(x: mx.array) -> mx.array:
    return x if x.dtype in (mx.float32, mx.float64) else x.astype(mx.float32)


def floating_dtype(x: mx.array) -> mx.Dtype:
    """The dtype of a result that is computed from `x` and cannot be an integer."""
    return x.dtype if mx.issubdtype(x.dtype, mx.inexact) else mx.float32


def largest(x: mx.array, axis: int) -> mx.array:
    """The maximum as a constant, with the axis kept. It is 0 if the axis is empty."""
    return mx.stop_gradient((mx.sum if 0 in x._frozen_shape() else mx.max)(x, axis, keepdims=True))


def split_logsumexp(logits: mx.array, axis: int) -> tuple[mx.array, mx.array, mx.array]:
    """The logits in float32 or wider, and their `logsumexp` as the largest logit and the rest.

    Both keep the axis. A log probability is (logit - largest) - rest, since their sum would be
    rounded at the size of the logits.
    """
    wide = widened(logits.astype(floating_dtype(logits)))
    peak = largest(logits, axis).astype(wide.dtype)
    return wide, peak, mx.log(mx.exp(wide - peak).sum(axis, keepdims=True))
