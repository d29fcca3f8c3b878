"""Keeps a batch's padding out of the state of a convolution whose package lets it in."""

import functools
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import mlx_like.core as mx
from mlx_like._adapters.adapter import Adapter, Function, FunctionAdapter
from mlx_like._adapters.classes import check_names


def _convolve(
    module: ModuleType,
    x: mx.array,
    conv: Any,
    conv_state: mx.array | None,
    cache_slot: Any,
    slot_idx: int,
) -> mx.array | None:
    batch, length, width = x.shape
    mask = None if cache_slot is None else cache_slot.make_mask(length)
    if mask is None:
        return None
    kept = conv.weight.shape[1] - 1
    if conv_state is None:
        conv_state = mx.zeros((batch, kept, width), x.dtype)
    joined = mx.concatenate([conv_state, mx.where(mask[..., None], x, 0)], axis=1)
    lengths = cache_slot.lengths
    ends = mx.full((batch,), length) if lengths is None else mx.clip(lengths, 0, length)
    cache_slot[slot_idx] = mx.take_along_axis(
        joined, (ends[:, None] + mx.arange(kept))[..., None], axis=1
    )
    activated: mx.array = module.nn.silu(conv(joined))
    return activated


@dataclass(frozen=True)
class _ConvolutionAdapter(FunctionAdapter):
    def _replace(self, module: ModuleType, original: Function) -> Function:
        check_names(
            "shape conv_kernel_size mx concatenate zeros dtype contiguous nn silu", original
        )
        return super()._replace(module, original)

    def _substitute(self, module: ModuleType, fallback: Function) -> Function:
        return functools.partial(_convolve, module)


ADAPTERS: dict[str, list[Adapter]] = {
    "mlx_lm.models.olmo_hybrid": [
        _ConvolutionAdapter(
            function="GatedDeltaNet._apply_conv1d",
            parameters=("x", "conv", "conv_state", "cache_slot", "slot_idx"),
        )
    ]
}
