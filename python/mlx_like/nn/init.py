"""Initialisers. Each gives a function from an array to a new, lazy one of the same shape.

`model.apply(nn.init.normal(std=0.02))` applies one to every parameter.
"""

import math
from collections.abc import Callable

import mlx_like.core as mx
from mlx_like.core import array

__all__ = [
    "constant",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "identity",
    "normal",
    "orthogonal",
    "sparse",
    "uniform",
]

Initializer = Callable[[array], array]


def _fans(op: str, a: array) -> dict[str, int]:
    if a.ndim < 2:
        raise ValueError(f"[{op}] The array has shape {a.shape}, but needs at least 2 axes.")
    window = math.prod(a.shape[1:-1])
    return {"fan_in": a.shape[-1] * window, "fan_out": a.shape[0] * window}


def _fan(op: str, a: array, mode: str) -> int:
    fans = _fans(op, a)
    if mode not in fans:
        raise ValueError(f"[{op}] The mode is {mode!r}, but must be 'fan_in' or 'fan_out'.")
    return fans[mode]


def _matrix_shape(op: str, a: array) -> tuple[int, int]:
    if a.ndim != 2:
        raise ValueError(f"[{op}] The array has shape {a.shape}, but must be a matrix.")
    return a.shape[0], a.shape[1]


def constant(value: float, dtype: mx.Dtype = mx.float32) -> Initializer:
    """The value everywhere."""
    return lambda a: mx.full(a.shape, value, dtype)


def normal(mean: float = 0.0, std: float = 1.0, dtype: mx.Dtype = mx.float32) -> Initializer:
    """Normal draws."""
    return lambda a: mx.random.normal(a.shape, dtype, loc=mean, scale=std)


def uniform(low: float = 0.0, high: float = 1.0, dtype: mx.Dtype = mx.float32) -> Initializer:
    """Uniform draws from `low` up to `high`."""
    return lambda a: mx.random.uniform(low, high, a.shape, dtype)


def identity(dtype: mx.Dtype = mx.float32) -> Initializer:
    """The identity, for a square matrix."""

    def initializer(arr: array) -> array:
        rows, columns = _matrix_shape("identity", arr)
        if rows != columns:
            raise ValueError(f"[identity] The matrix has shape {arr.shape}, but must be square.")
        return mx.eye(rows, dtype=dtype)

    return initializer


def glorot_normal(dtype: mx.Dtype = mx.float32) -> Callable[..., array]:
    """Normal with deviation gain * sqrt(2 / (fan_in + fan_out)). Call it as `(a, gain=1.0)`."""

    def initializer(a: array, gain: float = 1.0) -> array:
        std = gain * math.sqrt(2 / sum(_fans("glorot_normal", a).values()))
        return mx.random.normal(a.shape, dtype, scale=std)

    return initializer


def glorot_uniform(dtype: mx.Dtype = mx.float32) -> Callable[..., array]:
    """Uniform within gain * sqrt(6 / (fan_in + fan_out)) of 0. Call it as `(a, gain=1.0)`."""

    def initializer(a: array, gain: float = 1.0) -> array:
        bound = gain * math.sqrt(6 / sum(_fans("glorot_uniform", a).values()))
        return mx.random.uniform(-bound, bound, a.shape, dtype)

    return initializer


def he_normal(dtype: mx.Dtype = mx.float32) -> Callable[..., array]:
    """Normal with deviation gain / sqrt(fan). Call it as `(a, mode="fan_in", gain=1.0)`."""

    def initializer(a: array, mode: str = "fan_in", gain: float = 1.0) -> array:
        return mx.random.normal(a.shape, dtype, scale=gain / math.sqrt(_fan("he_normal", a, mode)))

    return initializer


def he_uniform(dtype: mx.Dtype = mx.float32) -> Callable[..., array]:
    """Uniform within gain * sqrt(3 / fan) of 0. Call it as `(a, mode="fan_in", gain=1.0)`."""

    def initializer(a: array, mode: str = "fan_in", gain: float = 1.0) -> array:
        bound = gain * math.sqrt(3 / _fan("he_uniform", a, mode))
        return mx.random.uniform(-bound, bound, a.shape, dtype)

    return initializer


def sparse(
    sparsity: float, mean: float = 0.0, std: float = 1.0, dtype: mx.Dtype = mx.float32
) -> Initializer:
    """Normal draws, with the share `sparsity` of each row of a matrix zeroed at random."""

    def initializer(a: array) -> array:
        rows, columns = _matrix_shape("sparse", a)
        order = mx.argsort(mx.random.uniform(shape=a.shape), axis=1)
        values = mx.random.normal(a.shape, dtype, loc=mean, scale=std)
        values[mx.arange(rows)[:, None], order[:, : math.ceil(sparsity * columns)]] = 0
        return values

    return initializer


def orthogonal(gain: float = 1.0, dtype: mx.Dtype = mx.float32) -> Initializer:
    """A random matrix whose rows or columns, whichever are fewer, are orthonormal, times `gain`."""

    def initializer(a: array) -> array:
        rows, columns = _matrix_shape("orthogonal", a)
        side = max(rows, columns)
        q, r = mx.linalg.qr(mx.random.normal((side, side)))
        # The signs make the distribution uniform, whatever convention the factorisation has.
        unique: array = q * mx.sign(mx.diag(r))
        return (unique[:rows, :columns] * gain).astype(dtype)

    return initializer
