"""Importing this module lets `einops.rearrange` and its kin take our arrays.

`einops.array_api` needs no such import, and nor does a program that runs under `mlx_like.compat`.
"""

from collections.abc import Sequence
from typing import Any

from einops._backends import AbstractBackend

import mlx_like.core as mx
from mlx_like.core import array


class Backend(AbstractBackend):
    """einops finds the subclasses of its backend by itself."""

    framework_name = "mlx_like"

    def is_appropriate_type(self, tensor: object) -> bool:
        return isinstance(tensor, array)

    def from_numpy(self, x: Any) -> array:
        return mx.array(x)

    def to_numpy(self, x: array) -> Any:
        return (x.astype(mx.float32) if x.dtype == mx.bfloat16 else x).__array__()

    def arange(self, start: int, stop: int) -> array:
        return mx.arange(start, stop)

    def stack_on_zeroth_dimension(self, tensors: Sequence[array]) -> array:
        return mx.stack(tensors)

    def add_axis(self, x: array, new_position: int) -> array:
        return mx.expand_dims(x, new_position)

    def tile(self, x: array, repeats: Sequence[int]) -> array:
        return mx.tile(x, repeats)

    def concat(self, tensors: Sequence[array], axis: int) -> array:
        return mx.concat(tensors, axis)

    def is_float_type(self, x: array) -> bool:
        return mx.issubdtype(x.dtype, mx.floating)

    def einsum(self, pattern: str, *x: array) -> array:
        return mx.einsum(pattern, *x)
