"""Searching, sorting and sets. A function whose result's shape depends on the data evaluates."""

from typing import Literal, NamedTuple

import mlx_like.core as mx
from mlx_like.core import array

from ._shared import INDEX, Axes, extends

where = mx.where


@extends(mx.argmax)
def argmax(x: array, /, *, axis: int | None = None, keepdims: bool = False) -> array:
    """The position of the first largest element, as int64."""
    return mx.argmax(x, axis, keepdims).astype(INDEX)


@extends(mx.argmin)
def argmin(x: array, /, *, axis: int | None = None, keepdims: bool = False) -> array:
    """The position of the first smallest element, as int64."""
    return mx.argmin(x, axis, keepdims).astype(INDEX)


@extends(mx.count_nonzero)
def count_nonzero(x: array, /, *, axis: Axes = None, keepdims: bool = False) -> array:
    """How many elements are not zero, as int64."""
    return mx.not_equal(x, False).astype(INDEX).sum(axis, keepdims)


def nonzero(x: array, /) -> tuple[array, ...]:
    """The positions of the nonzero elements: an array for each axis. It evaluates x."""
    if x.ndim == 0:
        raise ValueError("[nonzero] An array of rank 0 has no positions. Use `x[None]`.")
    seen = x.flatten().astype(mx.bool_).cumsum(dtype=INDEX)
    flat = searchsorted(seen, mx.arange(int(seen[-1]) if x.size else 0, dtype=INDEX), side="right")
    positions = []
    for extent in reversed(x.shape):
        flat, position = mx.divmod(flat, extent)
        positions.append(position)
    return tuple(reversed(positions))


@extends(mx.searchsorted)
def searchsorted(
    x1: array,
    x2: array | float,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: array | None = None,
) -> array:
    """Where each of x2 would go in the ascending x1, or in `x1[sorter]`, as int64."""
    return mx.searchsorted(x1 if sorter is None else x1[sorter], x2, side).astype(INDEX)


@extends(mx.sort)
def sort(x: array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> array:
    """The values in order along an axis. It is always stable."""
    return mx.flip(mx.sort(mx.flip(x, axis), axis), axis) if descending else mx.sort(x, axis)


@extends(mx.argsort)
def argsort(x: array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> array:
    """The int64 positions that sort x along an axis. It is always stable."""
    if not descending:
        return mx.argsort(x, axis).astype(INDEX)
    from_the_end = mx.flip(argsort(mx.flip(x, axis), axis=axis), axis)
    return x.shape[axis] - 1 - from_the_end


class UniqueAllResult(NamedTuple):
    """What `unique_all` returns."""

    values: array
    indices: array
    inverse_indices: array
    counts: array


class UniqueCountsResult(NamedTuple):
    """What `unique_counts` returns."""

    values: array
    counts: array


class UniqueInverseResult(NamedTuple):
    """What `unique_inverse` returns."""

    values: array
    inverse_indices: array


def unique_all(x: array, /) -> UniqueAllResult:
    """The distinct values, where each first occurs, which one each element is, and their counts.

    The values ascend, and each NaN is distinct. It evaluates x.
    """
    order = argsort(x.flatten())
    ordered = x.flatten()[order]
    is_first = mx.concat([mx.ones(min(x.size, 1), mx.bool_), ordered[1:] != ordered[:-1]])
    (starts,) = nonzero(is_first)
    inverse = mx.zeros_like(order)
    inverse[order] = is_first.cumsum(dtype=INDEX) - 1
    counts = mx.diff(mx.concat([starts, mx.array([x.size], INDEX)]))
    return UniqueAllResult(ordered[starts], order[starts], inverse.reshape(x.shape), counts)


def unique_counts(x: array, /) -> UniqueCountsResult:
    """The distinct values, and how often each occurs. It evaluates x."""
    found = unique_all(x)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: array, /) -> UniqueInverseResult:
    """The distinct values, and which one each element is. It evaluates x."""
    found = unique_all(x)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: array, /) -> array:
    """The distinct values, ascending. It evaluates x."""
    return unique_all(x).values
