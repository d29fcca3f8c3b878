import mlx_like.core as mx
from mlx_like.core import Dtype, array

from ._shared import Place, extends, placed

int8 = mx.int8
int16 = mx.int16
int32 = mx.int32
int64 = mx.int64
uint8 = mx.uint8
uint16 = mx.uint16
uint32 = mx.uint32
uint64 = mx.uint64
float32 = mx.float32
float64 = mx.float64
complex64 = mx.complex64
can_cast = mx.can_cast
isdtype = mx.isdtype


@extends(mx.astype)
def astype(x: array, dtype: Dtype, /, *, copy: bool = True, device: Place = None) -> array:
    """The values in another dtype. With `copy=False`, x itself if nothing would change."""
    if not copy and x.dtype == dtype and device in (None, x.device):
        return x
    return placed(mx.astype(x, dtype, stream=device), device)


@extends(mx.finfo)
def finfo(type: Dtype | array, /) -> mx.finfo:
    """The range and precision of a floating dtype, or of a complex one's parts."""
    dtype = mx.result_type(type)
    return mx.finfo(mx.float32 if dtype == mx.complex64 else dtype)


@extends(mx.iinfo)
def iinfo(type: Dtype | array, /) -> mx.iinfo:
    """The range of an integer dtype."""
    return mx.iinfo(mx.result_type(type))


def result_type(*arrays_and_dtypes: array | Dtype | complex) -> Dtype:
    """The dtype that these promote to. Python's scalars are weak, as they are in arithmetic."""
    dtype = mx.result_type(*(a for a in arrays_and_dtypes if isinstance(a, array | Dtype)))
    for scalar in arrays_and_dtypes:
        if not isinstance(scalar, array | Dtype):
            dtype = mx.add(mx.zeros((), dtype), scalar).dtype
    return dtype
