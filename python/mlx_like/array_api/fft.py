"""The standard's `fft` extension. Every complex result is complex64."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import mlx_like.core as mx
from mlx_like.core import Dtype, array

from ._shared import Place, extends, placed

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
Extents: TypeAlias = Sequence[int] | None

fft = mx.fft.fft
ifft = mx.fft.ifft
rfft = mx.fft.rfft
irfft = mx.fft.irfft
fftshift = mx.fft.fftshift
ifftshift = mx.fft.ifftshift

_OPPOSITE = {"backward": "forward", "forward": "backward"}


def __getattr__(name: str) -> Any:
    return getattr(mx.fft, name)


def _lengths(x: array, s: Extents, axes: Extents) -> Extents:
    """-1 stands for the extent of the axis."""
    if s is None or axes is None or len(s) != len(axes):
        return s
    return [x.shape[axis] if n == -1 else n for n, axis in zip(s, axes, strict=True)]


@extends(mx.fft.fftn)
def fftn(x: array, /, *, s: Extents = None, axes: Extents = None, norm: Norm = "backward") -> array:
    """The Fourier transform over several axes, of lengths `s`, where -1 is the axis's extent."""
    return mx.fft.fftn(x, _lengths(x, s, axes), axes, norm)


@extends(mx.fft.ifftn)
def ifftn(
    x: array, /, *, s: Extents = None, axes: Extents = None, norm: Norm = "backward"
) -> array:
    """The inverse of `fftn`."""
    return mx.fft.ifftn(x, _lengths(x, s, axes), axes, norm)


@extends(mx.fft.rfftn)
def rfftn(
    x: array, /, *, s: Extents = None, axes: Extents = None, norm: Norm = "backward"
) -> array:
    """`fftn` of real values, with only the frequencies from 0 up on the last of the axes."""
    return mx.fft.rfftn(x, _lengths(x, s, axes), axes, norm)


@extends(mx.fft.irfftn)
def irfftn(
    x: array, /, *, s: Extents = None, axes: Extents = None, norm: Norm = "backward"
) -> array:
    """The inverse of `rfftn`."""
    return mx.fft.irfftn(x, _lengths(x, s, axes), axes, norm)


def hfft(x: array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> array:
    """The real spectrum of a Hermitian signal, of which x is the first half."""
    return irfft(x.conj(), n, axis, _OPPOSITE.get(norm, norm))


def ihfft(x: array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> array:
    """The inverse of `hfft`."""
    return rfft(x, n, axis, _OPPOSITE.get(norm, norm)).conj()


def _frequencies(op: str, cycles: array, span: float, dtype: Dtype | None) -> array:
    if span == 0 or cycles.size == 0:
        raise ValueError(f"[{op}] `n` must be positive, and `d` must not be zero.")
    wide = mx.float64 if dtype == mx.float64 else mx.float32
    return (cycles.astype(wide) / span).astype(dtype or wide)


@extends(mx.fft.fftfreq)
def fftfreq(
    n: int, /, *, d: float = 1.0, dtype: Dtype | None = None, device: Place = None
) -> array:
    """The frequency of each element of `fft`, for `n` samples that are `d` apart."""
    cycles = ifftshift(mx.arange(n) - n // 2)
    return placed(_frequencies("fftfreq", cycles, n * d, dtype), device)


@extends(mx.fft.rfftfreq)
def rfftfreq(
    n: int, /, *, d: float = 1.0, dtype: Dtype | None = None, device: Place = None
) -> array:
    """The frequency of each element of `rfft`, for `n` samples that are `d` apart."""
    return placed(_frequencies("rfftfreq", mx.arange(n // 2 + 1), n * d, dtype), device)
