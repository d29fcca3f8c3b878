import math

import mlx_like.core as mx
from mlx_like.core import Dtype, array

from ._shared import Axes, extends

all = mx.all
any = mx.any
max = mx.max
mean = mx.mean
min = mx.min


@extends(mx.sum)
def sum(
    x: array, /, *, axis: Axes = None, dtype: Dtype | None = None, keepdims: bool = False
) -> array:
    """The sum over some axes, or over all. With a dtype, x is converted first."""
    total = mx.sum(x if dtype is None else x.astype(dtype), axis, keepdims)
    return total.astype(dtype or total.dtype)


@extends(mx.prod)
def prod(
    x: array, /, *, axis: Axes = None, dtype: Dtype | None = None, keepdims: bool = False
) -> array:
    """The product over some axes, or over all. With a dtype, x is converted first."""
    product = mx.prod(x if dtype is None else x.astype(dtype), axis, keepdims)
    return product.astype(dtype or product.dtype)


def _unbiasing(x: array, reduced: array, correction: float) -> float:
    count = x.size / (reduced.size or 1)
    return count / (count - correction) if count > correction else mx.nan


@extends(mx.var)
def var(
    x: array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> array:
    """The sum of squared deviations, over the count less `correction`, which may be a fraction."""
    if not isinstance(correction, float):
        return mx.var(x, axis, keepdims, correction=correction)
    if correction.is_integer():
        return mx.var(x, axis, keepdims, int(correction))
    biased = mx.var(x, axis, keepdims)
    return biased * _unbiasing(x, biased, correction)


@extends(mx.std)
def std(
    x: array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> array:
    """The square root of `var`."""
    if not isinstance(correction, float):
        return mx.std(x, axis, keepdims, correction=correction)
    if correction.is_integer():
        return mx.std(x, axis, keepdims, int(correction))
    biased = mx.std(x, axis, keepdims)
    return biased * math.sqrt(_unbiasing(x, biased, correction))


def _after(initial: int, scanned: array, axis: int | None) -> array:
    widths = [(0, 0)] * scanned.ndim
    widths[axis or 0] = (1, 0)
    return mx.pad(scanned, widths, constant_values=initial)


@extends(mx.cumulative_sum)
def cumulative_sum(
    x: array,
    /,
    *,
    axis: int | None = None,
    dtype: Dtype | None = None,
    include_initial: bool = False,
) -> array:
    """Running sums, in the dtype of `sum`. `include_initial` puts a zero first."""
    sums = mx.cumsum(x, axis, dtype=dtype or mx.sum(x).dtype)
    return _after(0, sums, axis) if include_initial else sums


@extends(mx.cumulative_prod)
def cumulative_prod(
    x: array,
    /,
    *,
    axis: int | None = None,
    dtype: Dtype | None = None,
    include_initial: bool = False,
) -> array:
    """Running products, in the dtype of `prod`. `include_initial` puts a one first."""
    products = mx.cumprod(x, axis, dtype=dtype or mx.prod(x).dtype)
    return _after(1, products, axis) if include_initial else products


@extends(mx.diff)
def diff(
    x: array,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: array | None = None,
    append: array | None = None,
) -> array:
    """Differences of neighbours, taken `n` times, after joining on `prepend` and `append`."""
    return mx.diff(mx.concat([a for a in (prepend, x, append) if a is not None], axis), n, axis)
