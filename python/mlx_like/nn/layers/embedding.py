"""A table of vectors."""

import math

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.nn.layers.base import Module
from mlx_like.nn.layers.quantized import QuantizedEmbedding


class Embedding(Module):
    """Gives each integer its row of a weight of the shape (num_embeddings, dims)."""

    def __init__(self, num_embeddings: int, dims: int) -> None:
        super().__init__()
        self.weight = mx.random.normal((num_embeddings, dims), scale=math.sqrt(1 / dims))

    def _extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, {self.weight.shape[1]}"

    def __call__(self, x: array) -> array:
        return self.weight[x]

    def as_linear(self, x: array) -> array:
        """x @ weight.T, for a model whose output shares the table."""
        return x @ self.weight.T

    def to_quantized(
        self,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
        quantize_input: bool = False,
    ) -> QuantizedEmbedding:
        """A layer with this one's table, quantized."""
        if quantize_input:
            raise ValueError(
                "[to_quantized] An embedding's input is indices: it cannot be quantized."
            )
        return QuantizedEmbedding.from_embedding(self, group_size, bits, mode)
