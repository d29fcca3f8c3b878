"""Attention on a quantized cache, which a package computes as two matmuls around a softmax."""

from types import ModuleType
from typing import Any

import mlx_like.core as mx
from mlx_like._adapters.adapter import (
    Adapter,
    Arguments,
    Function,
    FunctionAdapter,
    private_stream,
    waves,
)

Packed = tuple[mx.array, mx.array, mx.array]


def _attend(
    queries: mx.array,
    q_keys: Packed,
    q_values: Packed,
    scale: float,
    mask: Any,
    group_size: int,
    bits: int,
) -> mx.array | None:
    """Few queries read the packed arrays in place, and nothing is unpacked to memory."""
    # The fallback may broadcast what the op refuses, and else has its own error.
    try:
        keys = mx.dequantize(*q_keys, group_size=group_size, bits=bits)
        values = mx.dequantize(*q_values, group_size=group_size, bits=bits)
        return mx.fast.scaled_dot_product_attention(
            queries, keys, values, scale=scale, mask=mask, force_fused=True
        )
    except ValueError:
        return None


def _sample(mask: Any) -> Arguments:
    sample = waves(queries=(2, 4, 3, 32), q_keys=(2, 2, 5, 32), q_values=(2, 2, 5, 32))
    packing: Arguments = {"group_size": 32, "bits": 4}
    for name in ("q_keys", "q_values"):
        sample[name] = mx.quantize(sample[name], **packing)
    return sample | packing | {"scale": 3.0, "mask": mask}


class _PackedAttentionAdapter(FunctionAdapter):
    def _substitute(self, module: ModuleType, fallback: Function) -> Function:
        with mx.stream(private_stream()):
            addends = waves(mask=(2, 1, 3, 5))["mask"]
            for mask in (None, "causal", addends, addends > 0):
                found, expected = _attend(**_sample(mask)), fallback(**_sample(mask))
                if (
                    found is None
                    or (found.shape, found.dtype) != (expected.shape, expected.dtype)
                    or not mx.allclose(found, expected, rtol=1e-4, atol=1e-5)
                ):
                    raise ValueError("mx.fast gives other values.")
        return _attend


ADAPTERS: dict[str, list[Adapter]] = {
    "mlx_lm.models.base": [
        _PackedAttentionAdapter(
            function="quantized_scaled_dot_product_attention",
            parameters=("queries", "q_keys", "q_values", "scale", "mask", "group_size", "bits"),
        )
    ]
}
