"""The standard's `linalg` extension."""

import math
from typing import Any, Literal, NamedTuple

import mlx_like.core as mx
from mlx_like.core import Dtype, array

from . import _products, _statistics
from ._shared import INDEX, Axes, extends

cholesky = mx.linalg.cholesky
cross = mx.linalg.cross
det = mx.linalg.det
eigvalsh = mx.linalg.eigvalsh
inv = mx.linalg.inv
matmul = _products.matmul
matrix_transpose = _products.matrix_transpose
outer = mx.outer
tensordot = _products.tensordot
vecdot = _products.vecdot


def __getattr__(name: str) -> Any:
    return getattr(mx.linalg, name)


class EighResult(NamedTuple):
    """What `eigh` returns."""

    eigenvalues: array
    eigenvectors: array


class QRResult(NamedTuple):
    """What `qr` returns."""

    Q: array
    R: array


class SlogdetResult(NamedTuple):
    """What `slogdet` returns."""

    sign: array
    logabsdet: array


class SVDResult(NamedTuple):
    """What `svd` returns."""

    U: array
    S: array
    Vh: array


@extends(mx.linalg.eigh)
def eigh(x: array, /) -> EighResult:
    """The ascending eigenvalues of Hermitian matrices, and their eigenvectors as columns."""
    return EighResult(*mx.linalg.eigh(x))


@extends(mx.linalg.slogdet)
def slogdet(x: array, /) -> SlogdetResult:
    """The sign of each determinant, and the logarithm of its magnitude."""
    return SlogdetResult(*mx.linalg.slogdet(x))


@extends(mx.linalg.qr)
def qr(x: array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Q with orthonormal columns and upper triangular R. With `mode="complete"`, Q is square."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"[qr] The mode is {mode!r}, but must be 'reduced' or 'complete'.")
    if mode == "reduced" or x.ndim < 2 or x.shape[-2] <= x.shape[-1]:
        return QRResult(*mx.linalg.qr(x))
    *_, rows, columns = x.shape
    q, r = mx.linalg.qr(mx.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, rows - columns)]))
    return QRResult(q, r[..., :columns])


@extends(mx.linalg.svd)
def svd(x: array, /, *, full_matrices: bool = True) -> SVDResult:
    """The singular value decomposition. With `full_matrices`, U and Vh are square."""
    u, s, vh = mx.linalg.svd(x)
    count = None if full_matrices else s.shape[-1]
    return SVDResult(u[..., :count], s, vh[..., :count, :])


def svdvals(x: array, /) -> array:
    """The singular values, descending."""
    values: array = mx.linalg.svd(x, compute_uv=False)
    return values


def _are_significant(x: array, singular_values: array, rtol: float | array | None) -> array:
    if rtol is None:
        rtol = max(x.shape[-2:]) * mx.finfo(singular_values.dtype).eps
    return singular_values > singular_values[..., :1] * mx.array(rtol)[..., None]


def matrix_rank(x: array, /, *, rtol: float | array | None = None) -> array:
    """How many singular values exceed `rtol` times the largest; by default, max(m, n) * eps."""
    return _are_significant(x, svdvals(x), rtol).astype(INDEX).sum(-1)


@extends(mx.linalg.pinv)
def pinv(x: array, /, *, rtol: float | array | None = None) -> array:
    """The pseudo-inverse, which drops the singular values that `matrix_rank` does not count."""
    u, s, vh = svd(x, full_matrices=False)
    inverted = mx.where(_are_significant(x, s, rtol), 1 / s, 0)
    return ((u * inverted[..., None, :]) @ vh).mT.conj()


@extends(mx.linalg.solve)
def solve(x1: array, x2: array, /) -> array:
    """The y for which x1 @ y is x2. Leading axes broadcast, and x2 of one axis is a vector."""
    if x2.ndim == 1:
        return solve(x1, x2[:, None])[..., 0]
    batch = mx.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    return mx.linalg.solve(*(mx.broadcast_to(x, batch + x.shape[-2:]) for x in (x1, x2)))


def matrix_power(x: array, n: int, /) -> array:
    """Square matrices to an integer power, which may be negative."""
    if x.ndim < 2 or x.shape[-2] != x.shape[-1]:
        raise ValueError(f"[matrix_power] The shape {x.shape} is not that of square matrices.")
    if n == 0:
        return mx.broadcast_to(mx.eye(x.shape[-1], dtype=x.dtype), x.shape)
    base = inv(x) if n < 0 else mx.array(x)
    power = base
    for bit in f"{abs(n):b}"[1:]:
        power = matmul(power, power)
        if bit == "1":
            power = matmul(power, base)
    return power


def diagonal(x: array, /, *, offset: int = 0) -> array:
    """A diagonal of the matrices in the last two axes."""
    return mx.diagonal(x, offset, -2, -1)


def trace(x: array, /, *, offset: int = 0, dtype: Dtype | None = None) -> array:
    """The sum of a diagonal of the matrices in the last two axes."""
    return _statistics.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def matrix_norm(
    x: array, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] | None = "fro"
) -> array:
    """A norm of the matrices in the last two axes."""
    return mx.linalg.norm(x, ord, (-2, -1), keepdims)


def vector_norm(x: array, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> array:
    """The `ord`-norm over some axes, or over all, which count as one vector."""
    sizes = mx.abs(x)
    if ord == 0:
        return mx.not_equal(sizes, 0).astype(sizes.dtype).sum(axis, keepdims)
    if abs(ord) == mx.inf:
        return (sizes.max if ord > 0 else sizes.min)(axis, keepdims)
    shape = sizes.sum(axis, keepdims).shape
    axes = range(x.ndim) if axis is None else (axis,) if isinstance(axis, int) else axis
    summed = [i % x.ndim for i in axes]
    rows = sizes.transpose([i for i in range(x.ndim) if i not in summed] + summed)
    return mx.linalg.norm(rows.reshape(*shape, math.prod(x.shape[i] for i in summed)), ord, -1)
