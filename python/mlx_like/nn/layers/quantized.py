"""Layers whose weights are stored in a few bits each."""

import math
from collections.abc import Callable
from typing import Any, Self

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.nn.layers._shared import initial_weight
from mlx_like.nn.layers.base import Module
from mlx_like.utils import tree_map_with_path

# Each mode's usual group size and bits.
_MODES = {"affine": (64, 4), "mxfp4": (32, 4), "nvfp4": (16, 4), "mxfp8": (32, 8)}


def _defaults_for_mode(mode: str, group_size: int | None, bits: int | None) -> tuple[int, int]:
    if mode not in _MODES:
        raise ValueError(f"[quantize] The mode is {mode!r}, but must be one of {list(_MODES)}.")
    usual_group_size, usual_bits = _MODES[mode]
    return group_size or usual_group_size, bits or usual_bits


def quantize(
    model: Module,
    group_size: int | None = None,
    bits: int | None = None,
    *,
    mode: str = "affine",
    quantize_input: bool = False,
    class_predicate: Callable[[str, Module], bool | dict[str, Any]] | None = None,
) -> None:
    """Replaces each of the model's leaf modules that has `to_quantized` by what that returns.

    `class_predicate(path, module)` chooses among them. It may answer with a dict: the arguments
    for that module's `to_quantized`.
    """
    common: dict[str, Any] = {"group_size": group_size, "bits": bits, "mode": mode}
    if quantize_input:
        common["quantize_input"] = True

    def replacement(path: str, module: Module) -> Any:
        is_able = hasattr(module, "to_quantized")
        choice = is_able if class_predicate is None else class_predicate(path, module)
        if not choice:
            return module
        if not is_able:
            raise ValueError(
                f"[quantize] `class_predicate` chose {path}, but {type(module).__name__} has no "
                "`to_quantized`."
            )
        if not isinstance(choice, bool | dict):
            raise ValueError(
                f"[quantize] `class_predicate` must give a bool or a dict, not {choice!r}."
            )
        arguments = dict(choice) if isinstance(choice, dict) else dict(common)
        # A model's own layers need not know this argument.
        if not arguments.get("quantize_input"):
            arguments.pop("quantize_input", None)
        return module.to_quantized(**arguments)

    leaves = tree_map_with_path(replacement, model.leaf_modules(), is_leaf=Module.is_module)
    model.update_modules(leaves)


class _Quantized(Module):
    """A layer with a packed `weight`, its `scales` and, in the affine mode, its `biases`."""

    def __init__(self, group_size: int | None, bits: int | None, mode: str) -> None:
        super().__init__()
        self.group_size, self.bits = _defaults_for_mode(mode, group_size, bits)
        self.mode = mode

    def _pack(self, weight: array) -> None:
        self.weight, self.scales, *biases = mx.quantize(
            weight, self.group_size, self.bits, self.mode
        )
        self.biases = biases[0] if biases else None

    def _unpacked_shape(self) -> tuple[int, int]:
        rows, words = self.weight.shape
        return rows, words * 32 // self.bits

    def _format_repr(self) -> str:
        return f"group_size={self.group_size}, bits={self.bits}, mode={self.mode}"

    def _product(self, x: array) -> array:
        return mx.quantized_matmul(
            x,
            self["weight"],
            self["scales"],
            dict.get(self, "biases"),
            True,
            self.group_size,
            self.bits,
            self.mode,
        )


class QuantizedEmbedding(_Quantized):
    """`Embedding` with a quantized, frozen table."""

    def __init__(
        self,
        num_embeddings: int,
        dims: int,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> None:
        super().__init__(group_size, bits, mode)
        self.num_embeddings = num_embeddings
        self.dims = dims
        self._pack(mx.random.normal((num_embeddings, dims), scale=math.sqrt(1 / dims)))
        self.freeze()

    def _extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.dims}, {self._format_repr()}"

    def __call__(self, x: array) -> array:
        biases = self.get("biases")
        return mx.dequantize(
            self["weight"][x],
            self["scales"][x],
            None if biases is None else biases[x],
            self.group_size,
            self.bits,
            self.mode,
        )

    def as_linear(self, x: array) -> array:
        """x @ weight.T, for a model whose output shares the table."""
        return self._product(x)

    @classmethod
    def from_embedding(
        cls,
        embedding_layer: Module,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> Self:
        """A layer with the other's table, quantized."""
        num_embeddings, dims = embedding_layer.weight.shape
        layer = cls(num_embeddings, dims, group_size, bits, mode=mode)
        layer._pack(embedding_layer.weight)
        return layer


class QuantizedLinear(_Quantized):
    """`Linear` with a quantized weight. Its parameters start frozen."""

    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        bias: bool = True,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> None:
        super().__init__(group_size, bits, mode)
        self._pack(initial_weight(input_dims, output_dims, input_dims))
        if bias:
            self.bias = mx.zeros((output_dims,))
        self.freeze()

    def _extra_repr(self) -> str:
        output_dims, input_dims = self._unpacked_shape()
        return (
            f"input_dims={input_dims}, output_dims={output_dims}, bias={'bias' in self}, "
            f"{self._format_repr()}"
        )

    def __call__(self, x: array) -> array:
        y = self._product(x)
        return y + self.bias if "bias" in self else y

    @classmethod
    def from_linear(
        cls,
        linear_layer: Module,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> Self:
        """A layer with the other's weight, quantized, and its bias, which stays trainable."""
        output_dims, input_dims = linear_layer.weight.shape
        layer = cls(input_dims, output_dims, False, group_size, bits, mode=mode)
        layer._pack(linear_layer.weight)
        if "bias" in linear_layer:
            layer.bias = linear_layer.bias
        return layer


class QQLinear(_Quantized):
    """A product with no bias that quantizes its input too, by `mx.qqmm`.

    Its weight is packed while it is not training.
    """

    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "nvfp4",
    ) -> None:
        super().__init__(group_size, bits, mode)
        self.weight = initial_weight(input_dims, output_dims, input_dims)
        self._quantized = False

    def _extra_repr(self) -> str:
        output_dims, input_dims = self._unpacked_shape() if self._quantized else self.weight.shape
        return f"input_dims={input_dims}, output_dims={output_dims}, {self._format_repr()}"

    def quantize(self) -> None:
        """Packs the weight."""
        if not self._quantized:
            self._pack(self.weight)
            self._quantized = True

    def dequantize(self) -> None:
        """Unpacks the weight."""
        if self._quantized:
            self.weight = mx.dequantize(
                self.weight, self.scales, self.biases, self.group_size, self.bits, self.mode
            )
            del self.scales, self.biases
            self._quantized = False

    def _set_training_mode(self, mode: bool) -> None:
        super()._set_training_mode(mode)
        if mode:
            self.dequantize()
        else:
            self.quantize()

    def __call__(self, x: array) -> array:
        return mx.qqmm(x, self["weight"], self.get("scales"), self.group_size, self.bits, self.mode)

    @classmethod
    def from_linear(
        cls,
        linear_layer: Module,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "nvfp4",
    ) -> Self:
        """A layer with the other's weight."""
        if "bias" in linear_layer:
            raise NotImplementedError("[QQLinear] The layer has a bias, which this one cannot.")
        output_dims, input_dims = linear_layer.weight.shape
        layer = cls(input_dims, output_dims, group_size, bits, mode=mode)
        layer.weight = linear_layer.weight
        return layer.train(linear_layer.training)
