from typing import Any

import mlx_like.core as mx
from mlx_like.core import Dtype, array

from ._shared import Place, Shape, extends, placed

from_dlpack = mx.from_dlpack
meshgrid = mx.meshgrid
tril = mx.tril
triu = mx.triu


def _holds_float64(obj: Any) -> bool:
    if hasattr(obj, "dtype"):
        return str(obj.dtype).endswith("float64")
    try:
        return memoryview(obj).format.endswith("d")
    except TypeError:
        return False


@extends(mx.asarray)
def asarray(
    obj: Any, /, *, dtype: Dtype | None = None, device: Place = None, copy: bool | None = None
) -> array:
    """An array of `obj`. Another library's float64 stays float64; Python's floats give float32."""
    if dtype is None and _holds_float64(obj):
        dtype = mx.float64
    x = mx.asarray(obj, dtype, copy=copy)
    if copy is not False:
        return placed(x, device if isinstance(obj, array) else device or mx.default_device())
    if device is not None and x.device != device:
        raise ValueError(f"[asarray] Moving from {x.device} to {device} needs a copy.")
    return obj if isinstance(obj, array) else x


@extends(mx.arange)
def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: Dtype | None = None,
    device: Place = None,
) -> array:
    """Values from `start` up to `stop`, which is left out, `step` apart."""
    return mx.arange(start, stop, step, dtype, stream=device)


@extends(mx.linspace)
def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: Dtype | None = None,
    device: Place = None,
    endpoint: bool = True,
) -> array:
    """`num` evenly spaced values from `start` to `stop`, which may be complex."""

    def between(first: float, last: float, dtype: Dtype | None) -> array:
        return mx.linspace(first, last, num, endpoint, dtype, device)

    if not isinstance(start, complex) and not isinstance(stop, complex):
        return placed(between(start, stop, dtype), device)
    real, imag = between(start.real, stop.real, None), between(start.imag, stop.imag, None)
    return placed((real + 1j * imag).astype(dtype or mx.complex64), device)


@extends(mx.eye)
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: Dtype | None = None,
    device: Place = None,
) -> array:
    """A matrix with ones on diagonal `k`, and zeros elsewhere."""
    return mx.eye(n_rows, n_cols, k, dtype, stream=device)


@extends(mx.full)
def full(
    shape: Shape, fill_value: complex, *, dtype: Dtype | None = None, device: Place = None
) -> array:
    """An array with `fill_value` in every element."""
    return placed(mx.full(shape, fill_value, dtype, stream=device), device)


@extends(mx.zeros)
def zeros(shape: Shape, *, dtype: Dtype | None = None, device: Place = None) -> array:
    """An array of zeros."""
    return placed(mx.zeros(shape, dtype, stream=device), device)


@extends(mx.ones)
def ones(shape: Shape, *, dtype: Dtype | None = None, device: Place = None) -> array:
    """An array of ones."""
    return placed(mx.ones(shape, dtype, stream=device), device)


@extends(mx.full_like)
def full_like(
    x: array, /, fill_value: complex, *, dtype: Dtype | None = None, device: Place = None
) -> array:
    """`full`, with the shape of x and by default its dtype and device."""
    device = device or mx.asarray(x).device
    return placed(mx.full_like(x, fill_value, dtype, stream=device), device)


@extends(mx.zeros_like)
def zeros_like(x: array, /, *, dtype: Dtype | None = None, device: Place = None) -> array:
    """Zeros, with the shape of x and by default its dtype and device."""
    return full_like(x, False, dtype=dtype, device=device)


@extends(mx.ones_like)
def ones_like(x: array, /, *, dtype: Dtype | None = None, device: Place = None) -> array:
    """Ones, with the shape of x and by default its dtype and device."""
    return full_like(x, True, dtype=dtype, device=device)


empty = zeros
empty_like = zeros_like
