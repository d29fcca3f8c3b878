import mlx_like.core as mx
from mlx_like.core import array

from ._shared import extends, is_inexact

abs = mx.abs
acos = mx.acos
acosh = mx.acosh
add = mx.add
asin = mx.asin
asinh = mx.asinh
atan = mx.atan
atan2 = mx.atan2
atanh = mx.atanh
bitwise_and = mx.bitwise_and
bitwise_invert = mx.bitwise_invert
bitwise_left_shift = mx.bitwise_left_shift
bitwise_or = mx.bitwise_or
bitwise_right_shift = mx.bitwise_right_shift
bitwise_xor = mx.bitwise_xor
ceil = mx.ceil
conj = mx.conj
cos = mx.cos
cosh = mx.cosh
divide = mx.divide
equal = mx.equal
exp = mx.exp
floor = mx.floor
floor_divide = mx.floor_divide
greater = mx.greater
greater_equal = mx.greater_equal
imag = mx.imag
isfinite = mx.isfinite
isinf = mx.isinf
isnan = mx.isnan
less = mx.less
less_equal = mx.less_equal
log = mx.log
log1p = mx.log1p
log2 = mx.log2
log10 = mx.log10
logaddexp = mx.logaddexp
logical_and = mx.logical_and
logical_not = mx.logical_not
logical_or = mx.logical_or
logical_xor = mx.logical_xor
maximum = mx.maximum
minimum = mx.minimum
multiply = mx.multiply
negative = mx.negative
not_equal = mx.not_equal
positive = mx.positive
pow = mx.pow
real = mx.real
reciprocal = mx.reciprocal
remainder = mx.remainder
round = mx.round
sign = mx.sign
sin = mx.sin
sinh = mx.sinh
sqrt = mx.sqrt
square = mx.square
subtract = mx.subtract
tan = mx.tan
tanh = mx.tanh
trunc = mx.trunc

_SIGNED_OF_SIZE = {1: mx.int8, 2: mx.int16, 4: mx.int32, 8: mx.int64}


def _floats(op: str, x1: array | float, x2: array | float) -> tuple[array, array]:
    """The operands in their common dtype, which must be real and floating."""
    dtype = mx.add(x1, x2).dtype
    if not mx.issubdtype(dtype, mx.floating):
        raise TypeError(f"[{op}] The operands must be real and floating, but give {dtype}.")
    return mx.array(x1, dtype), mx.array(x2, dtype)


def _bits(x: array) -> array:
    return mx.stop_gradient(x).view(_SIGNED_OF_SIZE[x.itemsize])


@extends(mx.clip)
def clip(x: array, /, min: array | float | None = None, max: array | float | None = None) -> array:
    """Limits x to the bounds. The result has its dtype, unless the bounds are of another kind."""
    if min is None and max is None:
        return mx.array(x)
    clipped, dtype = mx.clip(x, min, max), mx.asarray(x).dtype
    is_same_kind = dtype != mx.bool_ and is_inexact(dtype) == is_inexact(clipped.dtype)
    return clipped.astype(dtype) if is_same_kind else clipped


@extends(mx.expm1)
def expm1(x: array, /) -> array:
    """exp(x) - 1, accurate near zero, also for complex numbers."""
    if mx.asarray(x).dtype != mx.complex64:
        return mx.expm1(x)
    a, b = mx.real(x), mx.imag(x)
    return mx.expm1(a) * b.cos() - 2 * (b / 2).sin().square() + 1j * (a.exp() * b.sin())


def signbit(x: array, /) -> array:
    """Whether each element's sign bit is set, as that of -0.0 is."""
    return _bits(_floats("signbit", x, x)[0]) < 0


def copysign(x1: array | float, x2: array | float, /) -> array:
    """The magnitudes of x1 with the signs of x2."""
    x1, x2 = _floats("copysign", x1, x2)
    return mx.where(signbit(x1) == signbit(x2), x1, -x1)


def hypot(x1: array | float, x2: array | float, /) -> array:
    """sqrt(x1² + x2²), without overflow in the squares."""
    x1, x2 = map(mx.abs, _floats("hypot", x1, x2))
    # The scale keeps the squares in range.
    larger = mx.stop_gradient(mx.maximum(x1, x2))
    scale = mx.where(larger == 0, 1, larger)
    length = scale * mx.sqrt(mx.square(x1 / scale) + mx.square(x2 / scale))
    return mx.where(mx.isinf(x1) | mx.isinf(x2), mx.inf, length)


def nextafter(x1: array | float, x2: array | float, /) -> array:
    """The neighbour of x1, among the numbers of its dtype, that lies towards x2."""
    x1, x2 = _floats("nextafter", x1, x2)
    bits = _bits(mx.where(x1 == 0, copysign(0.0, x2), x1))
    is_outwards = (x2 > x1) == (bits >= 0)
    moved = mx.where(is_outwards, bits + 1, bits - 1).view(x1.dtype)
    return mx.where(mx.isnan(x1) | mx.isnan(x2), mx.nan, mx.where(x1 == x2, x2, moved))
