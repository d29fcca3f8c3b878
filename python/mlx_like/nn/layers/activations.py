"""Activations, as functions and as layers. Each is a few ops, which fuse with those around them."""

import functools
import math
from collections.abc import Callable
from typing import cast

import mlx_like.core as mx
from mlx_like._precision import P, rounded_once
from mlx_like.core import array
from mlx_like.nn.layers._shared import floating_dtype, split_logsumexp
from mlx_like.nn.layers.base import Module

_SQRT_HALF = math.sqrt(0.5)
# (1 + tanh(u)) / 2 is sigmoid(2u), which takes fewer ops and does not cancel for negative u.
_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR
# From here on every gate is exactly 0 or 1, even in float64.
_SATURATED = 1024.0


def _recorded(formula: Callable[P, array]) -> Callable[P, array]:
    """`rounded_once`, and compiled, so that its many ops cost a model's token as much as one."""
    activation: Callable[..., array] = rounded_once(formula)
    compiled = mx.compile(activation, shapeless=True)

    @functools.wraps(formula)
    def call(x: array) -> array:
        return compiled(x) if type(x) is array else activation(x)

    return cast(Callable[P, array], call)


def _gated(x: array, gate: Callable[[array], array]) -> array:
    """x * gate(x). Neither it nor its slope multiplies a saturated gate's zero by an overflow."""
    # As the second operand, a NaN keeps its gradient.
    x = mx.maximum(-_SATURATED, x)
    return x * gate(mx.minimum(_SATURATED, x))


def sigmoid(x: array) -> array:
    """1 / (1 + exp(-x))."""
    return mx.sigmoid(x)


def tanh(x: array) -> array:
    """The hyperbolic tangent."""
    return mx.tanh(x)


def relu(x: array) -> array:
    """max(x, 0)."""
    return mx.maximum(x, 0)


def relu2(x: array) -> array:
    """max(x, 0) squared."""
    return mx.square(mx.maximum(x, 0))


def relu6(x: array) -> array:
    """x, limited to lie between 0 and 6."""
    return mx.minimum(mx.maximum(x, 0), 6.0)


def leaky_relu(x: array, negative_slope: float = 0.01) -> array:
    """max(negative_slope * x, x)."""
    return mx.maximum(negative_slope * x, x)


@rounded_once
def prelu(x: array, alpha: array) -> array:
    """x where it is positive, and alpha * x elsewhere."""
    return mx.maximum(x, 0) + alpha * mx.minimum(0, x)


@rounded_once
def elu(x: array, alpha: float = 1.0) -> array:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    positive = x > 0
    # An overflow in the branch that is not taken would still make the gradient NaN.
    return mx.where(positive, x, alpha * mx.expm1(mx.where(positive, 0, x)))


@rounded_once
def celu(x: array, alpha: float = 1.0) -> array:
    """x where it is positive, and alpha * (exp(x / alpha) - 1) elsewhere."""
    positive = x > 0
    return mx.where(positive, x, alpha * mx.expm1(mx.where(positive, 0, x) / alpha))


@_recorded
def selu(x: array) -> array:
    """1.0507 * elu(x, 1.67326)."""
    return elu(x, 1.67326) * 1.0507


@_recorded
def silu(x: array) -> array:
    """x * sigmoid(x)."""
    return _gated(x, mx.sigmoid)


@_recorded
def gelu(x: array) -> array:
    """x times the standard normal distribution function at x."""
    return _gated(x, lambda x: 0.5 * mx.erfc(x * -_SQRT_HALF))


@_recorded
def gelu_approx(x: array) -> array:
    """x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))), within 0.0005 of `gelu`."""
    return _gated(x, lambda x: mx.sigmoid(x * (_GELU_CUBIC * x * x + _GELU_LINEAR)))


@_recorded
def gelu_fast_approx(x: array) -> array:
    """x * sigmoid(1.702 * x), within 0.021 of `gelu`."""
    return _gated(x, lambda x: mx.sigmoid(1.702 * x))


@rounded_once
def glu(x: array, axis: int = -1) -> array:
    """The first half of the axis, times the sigmoid of the second."""
    value, gate = mx.split(x, 2, axis)
    return value * mx.sigmoid(gate)


def softplus(x: array) -> array:
    """log(1 + exp(x))."""
    return mx.logaddexp(x, 0)


def log_sigmoid(x: array) -> array:
    """-log(1 + exp(-x))."""
    return -mx.logaddexp(-x, 0)


@_recorded
def mish(x: array) -> array:
    """x * tanh(softplus(x))."""
    return _gated(x, lambda x: mx.tanh(mx.logaddexp(x, 0)))


@_recorded
def softsign(x: array) -> array:
    """x / (1 + |x|)."""
    size = mx.abs(x)
    is_far = size > 1
    # Far out, the two terms in the quotient's slope would cancel.
    return mx.where(is_far, mx.sign(x) * (1 - 1 / (1 + size)), mx.where(is_far, 0, x) / (1 + size))


def softshrink(x: array, lambd: float = 0.5) -> array:
    """x moved towards 0 by `lambd`, and no further than 0."""
    return mx.where(mx.abs(x) > lambd, x - mx.sign(x) * lambd, 0)


def hard_shrink(x: array, lambd: float = 0.5) -> array:
    """x where |x| exceeds `lambd`, and 0 elsewhere."""
    return mx.where(mx.abs(x) > lambd, x, 0)


def hard_tanh(x: array, min_val: float = -1.0, max_val: float = 1.0) -> array:
    """x, limited to lie between the two values."""
    return mx.minimum(mx.maximum(x, min_val), max_val)


@_recorded
def hardswish(x: array) -> array:
    """x * relu6(x + 3) / 6."""
    return _gated(x, lambda x: relu6(x + 3) / 6)


def step(x: array, threshold: float = 0.0) -> array:
    """1 where x is at least the threshold and 0 elsewhere, as int32."""
    return (x >= threshold).astype(mx.int32)


def softmax(x: array, axis: int = -1) -> array:
    """exp(x), scaled to sum to 1 along the axis."""
    return mx.softmax(x, axis=axis)


def softmin(x: array, axis: int = -1) -> array:
    """softmax(-x)."""
    return mx.softmax(-x, axis=axis)


def log_softmax(x: array, axis: int = -1) -> array:
    """log(softmax(x)), without its underflow."""
    wide, peak, rest = split_logsumexp(x, axis)
    return ((wide - peak) - rest).astype(floating_dtype(x))


class Sigmoid(Module):
    """`sigmoid` as a layer."""

    def __call__(self, x: array) -> array:
        return sigmoid(x)


class Tanh(Module):
    """`tanh` as a layer."""

    def __call__(self, x: array) -> array:
        return tanh(x)


class ReLU(Module):
    """`relu` as a layer."""

    def __call__(self, x: array) -> array:
        return relu(x)


class ReLU2(Module):
    """`relu2` as a layer."""

    def __call__(self, x: array) -> array:
        return relu2(x)


class ReLU6(Module):
    """`relu6` as a layer."""

    def __call__(self, x: array) -> array:
        return relu6(x)


class SELU(Module):
    """`selu` as a layer."""

    def __call__(self, x: array) -> array:
        return selu(x)


class SiLU(Module):
    """`silu` as a layer."""

    def __call__(self, x: array) -> array:
        return silu(x)


class Softplus(Module):
    """`softplus` as a layer."""

    def __call__(self, x: array) -> array:
        return softplus(x)


class LogSigmoid(Module):
    """`log_sigmoid` as a layer."""

    def __call__(self, x: array) -> array:
        return log_sigmoid(x)


class Mish(Module):
    """`mish` as a layer."""

    def __call__(self, x: array) -> array:
        return mish(x)


class Softsign(Module):
    """`softsign` as a layer."""

    def __call__(self, x: array) -> array:
        return softsign(x)


class HardTanh(Module):
    """`hard_tanh` as a layer."""

    def __call__(self, x: array) -> array:
        return hard_tanh(x)


class Hardswish(Module):
    """`hardswish` as a layer."""

    def __call__(self, x: array) -> array:
        return hardswish(x)


class Softmax(Module):
    """`softmax` as a layer."""

    def __call__(self, x: array) -> array:
        return softmax(x)


class Softmin(Module):
    """`softmin` as a layer."""

    def __call__(self, x: array) -> array:
        return softmin(x)


class LogSoftmax(Module):
    """`log_softmax` as a layer."""

    def __call__(self, x: array) -> array:
        return log_softmax(x)


class LeakyReLU(Module):
    """`leaky_relu` as a layer."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__()
        self._negative_slope = negative_slope

    def __call__(self, x: array) -> array:
        return leaky_relu(x, self._negative_slope)


class ELU(Module):
    """`elu` as a layer."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self._alpha = alpha

    def __call__(self, x: array) -> array:
        return elu(x, self._alpha)


class CELU(Module):
    """`celu` as a layer."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self._alpha = alpha

    def __call__(self, x: array) -> array:
        return celu(x, self._alpha)


class GLU(Module):
    """`glu` as a layer."""

    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis

    def __call__(self, x: array) -> array:
        return glu(x, self.axis)


class Softshrink(Module):
    """`softshrink` as a layer."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def __call__(self, x: array) -> array:
        return softshrink(x, self.lambd)


class HardShrink(Module):
    """`hard_shrink` as a layer."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def __call__(self, x: array) -> array:
        return hard_shrink(x, self.lambd)


class Step(Module):
    """`step` as a layer."""

    def __init__(self, threshold: float = 0.0) -> None:
        super().__init__()
        self.threshold = threshold

    def __call__(self, x: array) -> array:
        return step(x, self.threshold)


class PReLU(Module):
    """`prelu` with a learnt slope: one in all, or one for each position of the last axis."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        super().__init__()
        self.weight = mx.full((num_parameters,), init)

    def __call__(self, x: array) -> array:
        return prelu(x, self.weight)


_GELUS = {"none": gelu, "precise": gelu_approx, "tanh": gelu_approx, "fast": gelu_fast_approx}


class GELU(Module):
    """`gelu`; with "precise" or "tanh" `gelu_approx`; with "fast" `gelu_fast_approx`."""

    def __init__(self, approx: str = "none") -> None:
        super().__init__()
        if approx not in _GELUS:
            raise ValueError(f"[GELU] `approx` is {approx!r}, but must be one of {list(_GELUS)}.")
        self._approx = approx

    def __call__(self, x: array) -> array:
        return _GELUS[self._approx](x)
