"""A quantized cache: its updates, and attention on it, which a package computes in three steps."""

from dataclasses import dataclass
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
from mlx_like._adapters.classes import ClassAdapter, check_names

Packed = tuple[mx.array, mx.array, mx.array]

_ALL = slice(None)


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
        keys = mx.dequantize(*q_keys, group_size, bits)
        values = mx.dequantize(*q_values, group_size, bits)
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


class _Cache:
    """Mixed into QuantizedKVCache. The same ops take less time in Python."""

    keys: Any
    values: Any
    offset: int
    group_size: int
    bits: int

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> Any:
        end = self.offset + keys.shape[2]
        if self.keys is None or end >= self.keys[0].shape[2]:
            return super().update_and_fetch(keys, values)  # type: ignore[misc]
        new, used = (..., slice(self.offset, end), _ALL), (..., slice(end), _ALL)
        self.offset, views = end, []
        for (codes, scales, biases), rows in (self.keys, keys), (self.values, values):
            codes[new], scales[new], biases[new] = mx.quantize(rows, self.group_size, self.bits)
            views.append((codes[used], scales[used], biases[used]))
        return tuple(views)


@dataclass(frozen=True)
class _CacheAdapter(ClassAdapter):
    def _members(self, module: Any, original: type[Any]) -> dict[str, Any]:
        known = """
            bits concatenate dtype group_size keys keys_and_values len mx offset quantize range
            shape size step tree_map uint32 values zeros
        """
        check_names(known, original.update_and_fetch, original.keys_and_values)
        return {}

    def _rehearse(self, module: Any, cls: type[Any]) -> list[float]:
        cache = cls(group_size=32, bits=4)
        for length in (2, 1):
            shape = (1, 2, length, 32)
            fetched: tuple[Packed, Packed] = cache.update_and_fetch(
                **waves(keys=shape, values=shape)
            )
        rows: Any = mx.stack([mx.dequantize(*each, 32, 4) for each in fetched])
        return [cache.offset, *rows.flatten().tolist()]


ADAPTERS: dict[str, list[Adapter]] = {
    "mlx_lm.models.cache": [_CacheAdapter("QuantizedKVCache", _Cache)],
    "mlx_lm.models.base": [
        _PackedAttentionAdapter(
            function="quantized_scaled_dot_product_attention",
            parameters=("queries", "q_keys", "q_values", "scale", "mask", "group_size", "bits"),
        )
    ],
}
