import math
from collections.abc import Sequence

import mlx_like.core as mx
from mlx_like.core import array

from . import _manipulation
from ._shared import extends, is_inexact

matrix_transpose = mx.matrix_transpose


def _promoted(x1: array, x2: array) -> mx.Dtype:
    return mx.result_type(mx.asarray(x1), mx.asarray(x2))


@extends(mx.matmul)
def matmul(x1: array, x2: array, /) -> array:
    """The matrix product. Unlike the operator, it takes integers."""
    dtype = _promoted(x1, x2)
    if is_inexact(dtype):
        return mx.matmul(x1, x2)
    x1, x2 = mx.asarray(x1), mx.asarray(x2)
    # The floating product checks the shapes, and is never computed.
    shape = mx.matmul(x1.astype(mx.float32), x2).shape
    rows, columns = x1[None] if x1.ndim == 1 else x1, x2[:, None] if x2.ndim == 1 else x2
    return (rows[..., None] * columns[..., None, :, :]).sum(-2).astype(dtype).reshape(shape)


@extends(mx.tensordot)
def tensordot(x1: array, x2: array, /, *, axes: int | Sequence[Sequence[int]] = 2) -> array:
    """Sums products over pairs of axes, or over the last `axes` of x1 and the first of x2."""
    if is_inexact(_promoted(x1, x2)):
        return mx.tensordot(x1, x2, axes)
    shape = mx.tensordot(x1.astype(mx.float32), x2, axes).shape
    first, second = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes

    def as_matrix(x: array, summed: Sequence[int]) -> array:
        count = len(summed)
        x = _manipulation.moveaxis(x, summed, range(count))
        return x.reshape(math.prod(x.shape[:count]), math.prod(x.shape[count:]))

    return matmul(as_matrix(x1, first).T, as_matrix(x2, second)).reshape(shape)


@extends(mx.vecdot)
def vecdot(x1: array, x2: array, /, *, axis: int = -1) -> array:
    """Dot products along an axis, with x1 conjugated, in the operands' common dtype."""
    return mx.vecdot(x1, x2, axis).astype(_promoted(x1, x2))
