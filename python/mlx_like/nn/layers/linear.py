"""Layers that are a matrix product."""

from typing import Any

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.nn.layers._shared import initial_weight
from mlx_like.nn.layers.base import Module
from mlx_like.nn.layers.quantized import QQLinear, QuantizedLinear


class Identity(Module):
    """Returns its input. It accepts any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __call__(self, x: array) -> array:
        return x


class Linear(Module):
    """x @ weight.T + bias, where the weight has the shape (output_dims, input_dims)."""

    def __init__(self, input_dims: int, output_dims: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = initial_weight(input_dims, output_dims, input_dims)
        if bias:
            self.bias = initial_weight(input_dims, output_dims)

    def _extra_repr(self) -> str:
        output_dims, input_dims = self.weight.shape
        return f"input_dims={input_dims}, output_dims={output_dims}, bias={'bias' in self}"

    def __call__(self, x: array) -> array:
        if "bias" in self:
            return mx.addmm(self["bias"], x, self["weight"].T)
        return mx.matmul(x, self["weight"].T)

    def to_quantized(
        self,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
        quantize_input: bool = False,
    ) -> QuantizedLinear | QQLinear:
        """A layer with this one's weight, quantized."""
        if not quantize_input:
            return QuantizedLinear.from_linear(self, group_size, bits, mode)
        if mode not in ("nvfp4", "mxfp8"):
            raise ValueError(
                f"[to_quantized] `quantize_input` needs the mode 'nvfp4' or 'mxfp8', not {mode!r}."
            )
        return QQLinear.from_linear(self, group_size, bits, mode)


class Bilinear(Module):
    """Output i is x2 @ weight[i] @ x1 + bias[i]."""

    def __init__(
        self, input1_dims: int, input2_dims: int, output_dims: int, bias: bool = True
    ) -> None:
        super().__init__()
        self.weight = initial_weight(input1_dims, output_dims, input2_dims, input1_dims)
        if bias:
            self.bias = initial_weight(input1_dims, output_dims)

    def _extra_repr(self) -> str:
        outputs, second, first = self.weight.shape
        return (
            f"input1_dims={first}, input2_dims={second}, output_dims={outputs}, "
            f"bias={'bias' in self}"
        )

    def __call__(self, x1: array, x2: array) -> array:
        outputs, second, first = self.weight.shape
        partial = x1 @ self.weight.reshape(outputs * second, first).T
        y = (partial.reshape(*x1.shape[:-1], outputs, second) @ x2[..., None]).squeeze(-1)
        return y + self.bias if "bias" in self else y
