"""Ways to tell attention where each token is."""

import math

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.nn.layers.base import Module


class RoPE(Module):
    """Rotates pairs of the first `dims` features by angles that grow with the position.

    Feature i pairs with i + dims / 2, or if `traditional` with its neighbour. Pair i turns by
    position * scale / freqs[i], where `freqs` defaults to base ** (2 * i / dims). With
    `partial_rotary_factor`, only that share of the pairs turns.
    """

    def __init__(
        self,
        dims: int,
        traditional: bool = False,
        base: float = 10000,
        scale: float = 1.0,
        freqs: array | None = None,
        partial_rotary_factor: float | None = None,
    ) -> None:
        super().__init__()
        if partial_rotary_factor is not None:
            if freqs is not None:
                raise ValueError("[RoPE] Give `freqs` or `partial_rotary_factor`, not both.")
            if not 0 < partial_rotary_factor <= 1:
                raise ValueError(
                    f"[RoPE] `partial_rotary_factor` is {partial_rotary_factor}, but must be in "
                    "(0, 1]."
                )
            pairs = mx.arange(dims // 2)
            turning = pairs < int(partial_rotary_factor * dims / 2 + 0.5)
            freqs = mx.where(turning, base ** (2 * pairs / dims), math.inf)
        elif freqs is not None and freqs.shape != (dims // 2,):
            raise ValueError(f"[RoPE] `freqs` has shape {freqs.shape}, but needs {(dims // 2,)}.")
        self.dims = dims
        self.traditional = traditional
        self.base = base
        self.scale = scale
        self._partial_rotary_factor = partial_rotary_factor
        self._freqs = freqs

    def _extra_repr(self) -> str:
        factor = self._partial_rotary_factor
        partial = "" if factor is None else f", partial_rotary_factor={factor}"
        return f"{self.dims}, traditional={self.traditional}{partial}"

    def __call__(self, x: array, offset: int | array = 0) -> array:
        freqs = self._freqs
        return mx.fast.rope(
            x,
            self.dims,
            traditional=self.traditional,
            base=self.base if freqs is None else None,
            scale=self.scale,
            offset=offset,
            freqs=freqs,
        )


class SinusoidalPositionalEncoding(Module):
    """Turns each position into the sines and cosines of dims / 2 multiples of it.

    The frequencies fall geometrically from `max_freq` to `min_freq`, in radians or `full_turns`.
    The result is multiplied by `scale`, by default sqrt(2 / dims).
    """

    def __init__(
        self,
        dims: int,
        min_freq: float = 0.0001,
        max_freq: float = 1,
        scale: float | None = None,
        cos_first: bool = False,
        full_turns: bool = False,
    ) -> None:
        super().__init__()
        if dims < 2 or dims % 2 != 0:
            raise ValueError(
                f"[SinusoidalPositionalEncoding] `dims` is {dims}, but must be positive and even."
            )
        falling = 1 - mx.arange(dims // 2) / max(dims // 2 - 1, 1)
        low, high = math.log(min_freq), math.log(max_freq)
        sigmas = mx.exp(falling * (high - low) + low)
        self._sigmas = sigmas * (2 * math.pi) if full_turns else sigmas
        self.scale = math.sqrt(2 / dims) if scale is None else scale
        self.cos_first = cos_first

    def __call__(self, x: array) -> array:
        angles = x[..., None] * self._sigmas
        halves = [mx.sin(angles), mx.cos(angles)]
        return mx.concatenate(halves[::-1] if self.cos_first else halves, axis=-1) * self.scale


class ALiBi(Module):
    """Lowers attention scores in proportion to distance, with a slope for each head."""

    @staticmethod
    def create_alibi_slope(num_heads: int, dtype: mx.Dtype = mx.float32) -> array:
        """The slopes, with the shape (num_heads, 1, 1)."""
        # Heads beyond a power of two take every other slope of the next power.
        whole = 1 << (num_heads.bit_length() - 1)
        ranks = [*range(1, whole + 1), *(i + 0.5 for i in range(num_heads - whole))]
        return mx.array([2 ** (-8 * rank / whole) for rank in ranks], dtype).reshape(-1, 1, 1)

    @staticmethod
    def create_alibi_matrix(
        q_sequence_length: int,
        k_sequence_length: int,
        num_heads: int,
        offset: int = 0,
        dtype: mx.Dtype = mx.float32,
    ) -> array:
        """The bias (1, heads, queries, keys), for the queries from `offset` up to the length."""
        queries, keys = mx.arange(offset, q_sequence_length), mx.arange(k_sequence_length)
        distances = mx.abs(queries[:, None] - keys)
        return (-distances * ALiBi.create_alibi_slope(num_heads))[None].astype(dtype)

    def __call__(
        self, attention_scores: array, offset: int = 0, mask: array | None = None
    ) -> array:
        heads, queries, keys = attention_scores.shape[-3:]
        bias = self.create_alibi_matrix(
            queries + offset, keys, heads, offset, attention_scores.dtype
        )
        return attention_scores + (bias if mask is None else bias + mask)
