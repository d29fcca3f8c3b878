"""Pooling over windows. Channels are the last axis, and the stride defaults to the window."""

import math
from typing import ClassVar

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.nn.layers._shared import Extents, for_each_axis
from mlx_like.nn.layers.base import Module


def _windows(x: array, kernel: tuple[int, ...], stride: tuple[int, ...]) -> array:
    """A view of the shape (batch, positions, window, positions, window, ..., channels)."""
    batch, *extents, channels = x.shape
    counts = [(n - k) // s + 1 for n, k, s in zip(extents, kernel, stride, strict=True)]
    shape = (batch, *(n for pair in zip(counts, kernel, strict=True) for n in pair), channels)
    if kernel == stride:
        # Without overlap, the gradient needs no sums.
        covered = (slice(count * k) for count, k in zip(counts, kernel, strict=True))
        return x[:, *covered].reshape(shape)
    steps = [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim - 1)]
    inner = (n for s, step in zip(stride, steps[1:], strict=True) for n in (s * step, step))
    return mx.as_strided(x, shape, (steps[0], *inner, 1))


class _Pool(Module):
    _rank: ClassVar[int]
    _takes_maximum: ClassVar[bool]

    def __init__(
        self, kernel_size: Extents, stride: Extents | None = None, padding: Extents = 0
    ) -> None:
        super().__init__()
        stride = kernel_size if stride is None else stride
        self._kernel_size = for_each_axis(self, "kernel_size", kernel_size, self._rank)
        self._stride = for_each_axis(self, "stride", stride, self._rank)
        self._padding = for_each_axis(self, "padding", padding, self._rank)
        if min(self._kernel_size + self._stride) < 1 or min(self._padding) < 0:
            raise ValueError(
                f"[{type(self).__name__}] The window and stride must be positive and the padding "
                f"not negative: {self._extra_repr()}."
            )

    def _extra_repr(self) -> str:
        return f"kernel_size={self._kernel_size}, stride={self._stride}, padding={self._padding}"

    def _padded(self, x: array) -> array:
        if not any(self._padding):
            return x
        filling: float = 0
        if self._takes_maximum and x.dtype != mx.bool_:
            filling = mx.iinfo(x.dtype).min if mx.issubdtype(x.dtype, mx.integer) else -math.inf
        widths = [(0, 0), *((width, width) for width in self._padding), (0, 0)]
        return mx.pad(x, widths, constant_values=filling)

    def __call__(self, x: array) -> array:
        if x.ndim != self._rank + 2:
            raise ValueError(
                f"[{type(self).__name__}] The input has shape {x.shape}, but needs "
                f"{self._rank + 2} axes: the batch first and the channels last."
            )
        x = self._padded(x)
        if any(n < k for n, k in zip(x.shape[1:-1], self._kernel_size, strict=True)):
            raise ValueError(
                f"[{type(self).__name__}] A window of {self._kernel_size} does not fit the padded "
                f"shape {x.shape}."
            )
        windows = _windows(x, self._kernel_size, self._stride)
        axes = tuple(range(2, windows.ndim - 1, 2))
        return windows.max(axes) if self._takes_maximum else windows.mean(axes)


class MaxPool1d(_Pool):
    """The maximum of each window of (batch, length, channels)."""

    _rank = 1
    _takes_maximum = True


class MaxPool2d(_Pool):
    """The maximum of each window of (batch, height, width, channels)."""

    _rank = 2
    _takes_maximum = True


class MaxPool3d(_Pool):
    """The maximum of each window of (batch, depth, height, width, channels)."""

    _rank = 3
    _takes_maximum = True


class AvgPool1d(_Pool):
    """The mean of each window of (batch, length, channels). Padding counts as 0."""

    _rank = 1
    _takes_maximum = False


class AvgPool2d(_Pool):
    """The mean of each window of (batch, height, width, channels). Padding counts as 0."""

    _rank = 2
    _takes_maximum = False


class AvgPool3d(_Pool):
    """The mean of each window of (batch, depth, height, width, channels). Padding counts as 0."""

    _rank = 3
    _takes_maximum = False
