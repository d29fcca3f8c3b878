from collections.abc import Sequence

import mlx_like.core as mx
from mlx_like.core import array

from ._shared import INDEX, Shape, extends

broadcast_arrays = mx.broadcast_arrays
broadcast_to = mx.broadcast_to
concat = mx.concat
expand_dims = mx.expand_dims
flip = mx.flip
permute_dims = mx.permute_dims
roll = mx.roll
squeeze = mx.squeeze
stack = mx.stack
take = mx.take
take_along_axis = mx.take_along_axis
tile = mx.tile


def _counted_from_the_start(axes: int | Sequence[int], x: array) -> list[int]:
    given = list(axes) if isinstance(axes, Sequence) else [axes]
    counted = [axis % x.ndim for axis in given if -x.ndim <= axis < x.ndim]
    if len(set(counted)) != len(given):
        raise mx.AxisError(f"[moveaxis] {axes} must be distinct axes of the shape {x.shape}.")
    return counted


@extends(mx.moveaxis)
def moveaxis(x: array, source: int | Sequence[int], destination: int | Sequence[int], /) -> array:
    """Moves one axis or several to new places. The others keep their order."""
    x = mx.asarray(x)
    sources, places = (_counted_from_the_start(axes, x) for axes in (source, destination))
    if len(sources) != len(places):
        raise ValueError(f"[moveaxis] The axes {source} and {destination} do not pair up.")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    return mx.transpose(x, [moved[i] if i in moved else next(others) for i in range(x.ndim)])


@extends(mx.unstack)
def unstack(x: array, /, *, axis: int = 0) -> tuple[array, ...]:
    """The slices of x along an axis, as a tuple."""
    return tuple(mx.unstack(x, axis=axis))


@extends(mx.reshape)
def reshape(x: array, /, shape: Shape, *, copy: bool | None = None) -> array:
    """The elements in another shape. Whatever `copy` says, a write to them never reaches x."""
    return mx.reshape(x, shape)


@extends(mx.repeat)
def repeat(x: array, repeats: int | array, /, *, axis: int | None = None) -> array:
    """Repeats each element. An array of counts is evaluated, since it decides the shape."""
    if not isinstance(repeats, array):
        return mx.repeat(x, repeats, axis)
    if axis is None:
        x, axis = x.flatten(), 0
    counts = mx.broadcast_to(repeats.astype(INDEX), mx.moveaxis(x, axis, 0).shape[:1])
    if (counts < 0).any():
        raise ValueError(f"[repeat] A count is {counts.min()}, but none may be negative.")
    places = mx.arange(int(counts.sum()), dtype=INDEX)
    return mx.take(x, mx.searchsorted(counts.cumsum(), places, side="right"), axis)
