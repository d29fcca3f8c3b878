"""Resizing of the axes between the batch and the channels."""

import math
from collections.abc import Callable, Sequence

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.nn.layers.base import Module

# The weight of a sample at some distance.
Filter = Callable[[array], array]


def _triangle(distance: array) -> array:
    return mx.maximum(1 - distance, 0)


def _cubic(a: float) -> Filter:
    """Keys's cubic, whose slope at distance 1 is `a`."""

    def weight(d: array) -> array:
        near = ((a + 2) * d - (a + 3)) * d * d + 1
        far = (((d - 5) * d + 8) * d - 4) * a
        return mx.where(d <= 1, near, mx.where(d < 2, far, 0))

    return weight


def _spatial_axes(x: array, scale_factor: Sequence[float]) -> list[tuple[int, float]]:
    if x.ndim - 2 != len(scale_factor):
        raise ValueError(
            f"[Upsample] An input of shape {x.shape} needs a scale for each axis between its first "
            f"and last, not {tuple(scale_factor)}."
        )
    return list(enumerate(scale_factor, start=1))


def _centres(extent: int, scale: float, align_corners: bool) -> array:
    """Where each output lies among the inputs."""
    count = int(scale * extent)
    outputs = mx.arange(count, dtype=mx.float32)
    if align_corners:
        return outputs * ((extent - 1) / max(count - 1, 1))
    return (outputs + 0.5) / scale - 0.5


def _filtered(
    x: array,
    scale_factor: Sequence[float],
    align_corners: bool,
    antialias: bool,
    weight_at: Filter,
    radius: int,
) -> array:
    for axis, scale in _spatial_axes(x, scale_factor):
        extent = x.shape[axis]
        stretch = max(1 / scale, 1) if antialias else 1
        reach = math.ceil(radius * stretch)
        centres = _centres(extent, scale, align_corners)
        taps = mx.floor(centres) + mx.arange(1 - reach, reach + 1)[:, None]
        weights = weight_at(mx.abs(taps - centres) / stretch)
        if antialias:
            # The filter ends at the edge. Otherwise the edge's value repeats.
            weights = mx.where((taps >= 0) & (taps < extent), weights, 0)
            weights = weights / weights.sum(0)
        indices = mx.clip(taps, 0, extent - 1).astype(mx.int32)
        weights = weights.reshape(*weights.shape, *(1,) * (x.ndim - 1 - axis))
        x = (mx.take(x, indices, axis) * weights).sum(axis)
    return x


def upsample_nearest(x: array, scale_factor: Sequence[float]) -> array:
    """Takes each output from one input."""
    for axis, scale in _spatial_axes(x, scale_factor):
        if scale == int(scale):
            x = mx.repeat(x, int(scale), axis)
            continue
        extent = x.shape[axis]
        count = int(scale * extent)
        outputs = mx.arange(count, dtype=mx.float32)
        step = extent / max(count, 1)
        sources = mx.round((outputs + 0.5) * step - 0.5) if count > extent else outputs * step
        x = mx.take(x, sources.astype(mx.int32), axis)
    return x


def upsample_linear(
    x: array, scale_factor: Sequence[float], align_corners: bool = False, antialias: bool = False
) -> array:
    """Interpolates between two inputs along each axis."""
    return _filtered(x, scale_factor, align_corners, antialias, _triangle, 1)


def upsample_cubic(
    x: array, scale_factor: Sequence[float], align_corners: bool = False, antialias: bool = False
) -> array:
    """Interpolates among four inputs along each axis."""
    weight_at = _cubic(-0.5 if antialias else -0.75)
    return _filtered(x, scale_factor, align_corners, antialias, weight_at, 2)


class Upsample(Module):
    """Resizes (batch, ..., channels) by one factor, or by one for each axis in between.

    The mode is "nearest", "linear" or "cubic". With `align_corners` the first and last outputs lie
    on the first and last inputs. `antialias` widens the filter where an axis shrinks.
    """

    def __init__(
        self,
        scale_factor: float | Sequence[float],
        mode: str = "nearest",
        align_corners: bool = False,
        antialias: bool = False,
    ) -> None:
        super().__init__()
        if mode not in ("nearest", "linear", "cubic"):
            raise ValueError(
                f"[Upsample] The mode is {mode!r}, but must be 'nearest', 'linear' or 'cubic'."
            )
        if antialias and (mode == "nearest" or align_corners):
            raise ValueError(
                "[Upsample] `antialias` needs the mode 'linear' or 'cubic', and no `align_corners`."
            )
        self.scale_factor = (
            tuple(map(float, scale_factor))
            if isinstance(scale_factor, Sequence)
            else float(scale_factor)
        )
        self.mode = mode
        self.align_corners = align_corners
        self.antialias = antialias

    def _extra_repr(self) -> str:
        return (
            f"scale_factor={self.scale_factor}, mode={self.mode!r}, "
            f"align_corners={self.align_corners}{', antialias=True' if self.antialias else ''}"
        )

    def __call__(self, x: array) -> array:
        if x.ndim < 3:
            raise ValueError(
                f"[Upsample] The input has shape {x.shape}, but needs at least 3 axes."
            )
        scales = self.scale_factor
        if not isinstance(scales, tuple):
            scales = (scales,) * (x.ndim - 2)
        if self.mode == "nearest":
            return upsample_nearest(x, scales)
        resize = upsample_linear if self.mode == "linear" else upsample_cubic
        return resize(x, scales, self.align_corners, self.antialias)
