"""Attention, and the encoder and decoder that are built from it."""

import math
from collections.abc import Callable
from typing import Any

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.nn.layers.activations import relu
from mlx_like.nn.layers.base import Module
from mlx_like.nn.layers.dropout import Dropout
from mlx_like.nn.layers.linear import Linear
from mlx_like.nn.layers.normalization import LayerNorm
from mlx_like.nn.utils import checkpoint as checkpointed

Activation = Callable[[array], array]
Mask = array | str | None


class MultiHeadAttention(Module):
    """Attention over (batch, length, features), with a projection before and after.

    A mask is "causal", or a boolean or additive array that broadcasts to (batch, heads, queries,
    keys). "causal" is the fastest, since no mask is stored.
    """

    def __init__(
        self,
        dims: int,
        num_heads: int,
        query_input_dims: int | None = None,
        key_input_dims: int | None = None,
        value_input_dims: int | None = None,
        value_dims: int | None = None,
        value_output_dims: int | None = None,
        bias: bool = False,
    ) -> None:
        super().__init__()
        if num_heads < 1 or dims % num_heads != 0:
            raise ValueError(
                f"[MultiHeadAttention] {dims} features do not divide among {num_heads} heads."
            )
        key_input_dims = key_input_dims or dims
        value_dims = value_dims or dims
        self.num_heads = num_heads
        self.query_proj = Linear(query_input_dims or dims, dims, bias)
        self.key_proj = Linear(key_input_dims, dims, bias)
        self.value_proj = Linear(value_input_dims or key_input_dims, value_dims, bias)
        self.out_proj = Linear(value_dims, value_output_dims or dims, bias)

    def _heads(self, x: array) -> array:
        return mx.unflatten(x, -1, (self.num_heads, -1)).transpose(0, 2, 1, 3)

    def __call__(self, queries: array, keys: array, values: array, mask: Mask = None) -> array:
        q = self._heads(self.query_proj(queries))
        k = self._heads(self.key_proj(keys))
        v = self._heads(self.value_proj(values))
        scale = math.sqrt(1 / q._frozen_shape()[-1])
        seen = mx.fast.scaled_dot_product_attention(q, k, v, scale=scale, mask=mask)
        return self.out_proj(seen.transpose(0, 2, 1, 3).flatten(-2, -1))

    @staticmethod
    def create_additive_causal_mask(N: int, dtype: mx.Dtype = mx.float32) -> array:
        """An N by N matrix with the dtype's lowest value above the diagonal, and 0 elsewhere."""
        positions = mx.arange(N)
        return (positions[:, None] < positions).astype(dtype) * mx.finfo(dtype).min


class _Block(Module):
    def _residual(self, x: array, branch: Activation, norm: LayerNorm, dropout: Dropout) -> array:
        if self.norm_first:
            return x + dropout(branch(norm(x)))
        return norm(x + dropout(branch(x)))

    def _feed_forward(self, x: array, norm: LayerNorm, dropout: Dropout) -> array:
        hidden = self.linear1(norm(x) if self.norm_first else x)
        y: array = x + self.linear2(dropout(self.activation(hidden)))
        return y if self.norm_first else norm(y)


class TransformerEncoderLayer(_Block):
    """Self-attention and a two-layer network, each with a residual and a norm before or after."""

    def __init__(
        self,
        dims: int,
        num_heads: int,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: Activation = relu,
        norm_first: bool = True,
    ) -> None:
        super().__init__()
        mlp_dims = mlp_dims or 4 * dims
        self.attention = MultiHeadAttention(dims, num_heads)
        self.ln1 = LayerNorm(dims)
        self.ln2 = LayerNorm(dims)
        self.linear1 = Linear(dims, mlp_dims)
        self.linear2 = Linear(mlp_dims, dims)
        self.dropout1 = Dropout(dropout)
        self.dropout2 = Dropout(dropout)
        self.activation = activation
        self.norm_first = norm_first

    def __call__(self, x: array, mask: Mask) -> array:
        x = self._residual(x, lambda y: self.attention(y, y, y, mask), self.ln1, self.dropout1)
        return self._feed_forward(x, self.ln2, self.dropout2)


class TransformerDecoderLayer(_Block):
    """An encoder layer with attention to `memory` between its two parts."""

    def __init__(
        self,
        dims: int,
        num_heads: int,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: Activation = relu,
        norm_first: bool = True,
    ) -> None:
        super().__init__()
        mlp_dims = mlp_dims or 4 * dims
        self.self_attention = MultiHeadAttention(dims, num_heads)
        self.cross_attention = MultiHeadAttention(dims, num_heads)
        self.ln1 = LayerNorm(dims)
        self.ln2 = LayerNorm(dims)
        self.ln3 = LayerNorm(dims)
        self.linear1 = Linear(dims, mlp_dims)
        self.linear2 = Linear(mlp_dims, dims)
        self.dropout1 = Dropout(dropout)
        self.dropout2 = Dropout(dropout)
        self.dropout3 = Dropout(dropout)
        self.activation = activation
        self.norm_first = norm_first

    def __call__(self, x: array, memory: array, x_mask: Mask, memory_mask: Mask) -> array:
        def attend(y: array) -> array:
            return self.self_attention(y, y, y, x_mask)

        def recall(y: array) -> array:
            return self.cross_attention(y, memory, memory, memory_mask)

        x = self._residual(x, attend, self.ln1, self.dropout1)
        x = self._residual(x, recall, self.ln2, self.dropout2)
        return self._feed_forward(x, self.ln3, self.dropout3)


class _Stack(Module):
    _layer: Callable[..., Module]

    def __init__(
        self,
        num_layers: int,
        dims: int,
        num_heads: int,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: Activation = relu,
        norm_first: bool = True,
        checkpoint: bool = False,
    ) -> None:
        super().__init__()
        self.layers = [
            self._layer(dims, num_heads, mlp_dims, dropout, activation, norm_first)
            for _ in range(num_layers)
        ]
        self.ln = LayerNorm(dims)
        self.checkpoint = checkpoint

    def _through_layers(self, x: array, *context: Mask) -> array:
        for layer in self.layers:
            x = (checkpointed(layer) if self.checkpoint else layer)(x, *context)
        return self.ln(x)


class TransformerEncoder(_Stack):
    """Encoder layers and a last norm. With `checkpoint`, gradients recompute each layer."""

    _layer = TransformerEncoderLayer

    def __call__(self, x: array, mask: Mask) -> array:
        return self._through_layers(x, mask)


class TransformerDecoder(_Stack):
    """Decoder layers and a last norm. With `checkpoint`, gradients recompute each layer."""

    _layer = TransformerDecoderLayer

    def __call__(self, x: array, memory: array, x_mask: Mask, memory_mask: Mask) -> array:
        return self._through_layers(x, memory, x_mask, memory_mask)


class Transformer(Module):
    """An encoder, and a decoder that attends to its result."""

    def __init__(
        self,
        dims: int = 512,
        num_heads: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: Activation = relu,
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        norm_first: bool = True,
        checkpoint: bool = False,
    ) -> None:
        super().__init__()
        common = (dims, num_heads, mlp_dims, dropout, activation, norm_first, checkpoint)
        if custom_encoder is None:
            custom_encoder = TransformerEncoder(num_encoder_layers, *common)
        if custom_decoder is None:
            custom_decoder = TransformerDecoder(num_decoder_layers, *common)
        self.encoder: Callable[..., array] = custom_encoder
        self.decoder: Callable[..., array] = custom_decoder

    def __call__(
        self, src: array, tgt: array, src_mask: Mask, tgt_mask: Mask, memory_mask: Mask
    ) -> array:
        return self.decoder(tgt, self.encoder(src, src_mask), tgt_mask, memory_mask)
