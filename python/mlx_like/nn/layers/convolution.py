"""Convolutions. Channels are the last axis, and a weight is (outputs, *kernel, inputs)."""

import math

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.nn.layers._shared import Extents, for_each_axis, initial_weight
from mlx_like.nn.layers.base import Module


class _Convolution(Module):
    def __init__(
        self, in_channels: int, out_channels: int, kernel: tuple[int, ...], groups: int, bias: bool
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups != 0:
            raise ValueError(
                f"[{type(self).__name__}] {in_channels} input channels do not divide into "
                f"{groups} groups."
            )
        inputs = in_channels // groups
        self.weight = initial_weight(inputs * math.prod(kernel), out_channels, *kernel, inputs)
        if bias:
            self.bias = mx.zeros((out_channels,))

    def _extra_repr(self) -> str:
        outputs, *kernel, inputs = self.weight.shape
        names = ("stride", "padding", "dilation", "output_padding", "groups")
        settings = "".join(f"{n}={getattr(self, n)}, " for n in names if hasattr(self, n))
        return (
            f"{inputs * getattr(self, 'groups', 1)}, {outputs}, "
            f"kernel_size={kernel[0] if len(kernel) == 1 else tuple(kernel)}, "
            f"{settings}bias={'bias' in self}"
        )

    def _with_bias(self, y: array) -> array:
        return y + self.bias if "bias" in self else y


class Conv1d(_Convolution):
    """A convolution over an input of the shape (batch, length, channels)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        kernel = for_each_axis(self, "kernel_size", kernel_size, 1)
        super().__init__(in_channels, out_channels, kernel, groups, bias)
        self.padding = padding
        self.stride = stride
        self.dilation = dilation
        self.groups = groups

    def __call__(self, x: array) -> array:
        y = mx.conv1d(x, self.weight, self.stride, self.padding, self.dilation, self.groups)
        return self._with_bias(y)


class Conv2d(_Convolution):
    """A convolution over an input of the shape (batch, height, width, channels)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Extents,
        stride: Extents = 1,
        padding: Extents = 0,
        dilation: Extents = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        kernel = for_each_axis(self, "kernel_size", kernel_size, 2)
        super().__init__(in_channels, out_channels, kernel, groups, bias)
        self.padding = for_each_axis(self, "padding", padding, 2)
        self.stride = for_each_axis(self, "stride", stride, 2)
        self.dilation = dilation
        self.groups = groups

    def __call__(self, x: array) -> array:
        y = mx.conv2d(x, self.weight, self.stride, self.padding, self.dilation, self.groups)
        return self._with_bias(y)


class Conv3d(_Convolution):
    """A convolution over an input of the shape (batch, depth, height, width, channels)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Extents,
        stride: Extents = 1,
        padding: Extents = 0,
        dilation: Extents = 1,
        bias: bool = True,
    ) -> None:
        kernel = for_each_axis(self, "kernel_size", kernel_size, 3)
        super().__init__(in_channels, out_channels, kernel, 1, bias)
        self.padding = for_each_axis(self, "padding", padding, 3)
        self.stride = for_each_axis(self, "stride", stride, 3)
        self.dilation = dilation

    def __call__(self, x: array) -> array:
        y = mx.conv3d(x, self.weight, self.stride, self.padding, self.dilation)
        return self._with_bias(y)
