"""Transposed convolutions, with the layouts of the plain ones."""

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.nn.layers._shared import Extents, for_each_axis
from mlx_like.nn.layers.convolution import _Convolution


class ConvTranspose1d(_Convolution):
    """A transposed convolution over (batch, length, channels)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
        output_padding: int = 0,
        bias: bool = True,
    ) -> None:
        kernel = for_each_axis(self, "kernel_size", kernel_size, 1)
        super().__init__(in_channels, out_channels, kernel, 1, bias)
        self.padding = padding
        self.stride = stride
        self.dilation = dilation
        self.output_padding = output_padding

    def __call__(self, x: array) -> array:
        y = mx.conv_transpose1d(
            x, self.weight, self.stride, self.padding, self.dilation, self.output_padding
        )
        return self._with_bias(y)


class ConvTranspose2d(_Convolution):
    """A transposed convolution over (batch, height, width, channels)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Extents,
        stride: Extents = 1,
        padding: Extents = 0,
        dilation: Extents = 1,
        output_padding: Extents = 0,
        bias: bool = True,
    ) -> None:
        kernel = for_each_axis(self, "kernel_size", kernel_size, 2)
        super().__init__(in_channels, out_channels, kernel, 1, bias)
        self.padding = for_each_axis(self, "padding", padding, 2)
        self.stride = for_each_axis(self, "stride", stride, 2)
        self.dilation = dilation
        self.output_padding = for_each_axis(self, "output_padding", output_padding, 2)

    def __call__(self, x: array) -> array:
        y = mx.conv_transpose2d(
            x, self.weight, self.stride, self.padding, self.dilation, self.output_padding
        )
        return self._with_bias(y)


class ConvTranspose3d(_Convolution):
    """A transposed convolution over (batch, depth, height, width, channels)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Extents,
        stride: Extents = 1,
        padding: Extents = 0,
        dilation: Extents = 1,
        output_padding: Extents = 0,
        bias: bool = True,
    ) -> None:
        kernel = for_each_axis(self, "kernel_size", kernel_size, 3)
        super().__init__(in_channels, out_channels, kernel, 1, bias)
        self.padding = for_each_axis(self, "padding", padding, 3)
        self.stride = for_each_axis(self, "stride", stride, 3)
        self.dilation = dilation
        self.output_padding = for_each_axis(self, "output_padding", output_padding, 3)

    def __call__(self, x: array) -> array:
        y = mx.conv_transpose3d(
            x, self.weight, self.stride, self.padding, self.dilation, self.output_padding
        )
        return self._with_bias(y)
