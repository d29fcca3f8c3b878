"""What a case is, how its inputs are made, and how near to NumPy its result must be."""

import enum
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import mlx_like.core as mx
import numpy as np

UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
SIGNED = ("int8", "int16", "int32", "int64")
INTEGERS = UNSIGNED + SIGNED
HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
INEXACT = (*FLOATS, "complex64")
DTYPES = ("bool", *INTEGERS, *INEXACT)
# One dtype of each size, which is all that an op that only moves elements can tell apart.
WIDTHS = ("uint8", "bfloat16", "float32", "int64")
VIEWS = ("transposed", "strided", "reversed", "unaligned", "broadcast")


def our_dtype(name):
    return mx.bool_ if name == "bool" else getattr(mx, name)


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def widened(values, dtype):
    """Rounds to the dtype, and gives inexact values in double precision."""
    with np.errstate(all="ignore"):
        rounded = np.asarray(values).astype(numpy_dtype(dtype))
    if dtype in INEXACT:
        return rounded.astype(np.complex128 if dtype == "complex64" else np.float64)
    return rounded


def to_ours(values, dtype):
    if dtype == "bfloat16":
        return mx.array(values.astype(np.float32), dtype=mx.bfloat16)
    return mx.array(values.astype(dtype), dtype=our_dtype(dtype))


def to_numpy(x):
    mx.eval(x)
    return np.array(x.astype(mx.float32, stream=mx.cpu) if x.dtype == mx.bfloat16 else x)


@dataclass(frozen=True)
class Random:
    """An input drawn from [low, high), and then seen through a view."""

    shape: tuple
    dtype: str = "float32"
    view: str | None = None
    low: float = -4
    high: float = 4
    # Written over the first elements.
    first: tuple = ()

    def __str__(self):
        extents = "x".join(map(str, self.shape))
        return f"{self.dtype}[{extents}]" + (self.view or "")

    def make(self, rng):
        """Our array, and the same values for NumPy."""
        *rows, length = self.shape or (1,)
        stored, look = {
            None: (self.shape, lambda _, x: x),
            "transposed": (self.shape[::-1], lambda _, x: x.T),
            "strided": ((*rows, 3 * length), lambda _, x: x[..., ::3]),
            "reversed": (self.shape, lambda _, x: x[(slice(None, None, -1),) * x.ndim]),
            "unaligned": ((*rows, length + 1), lambda _, x: x[..., 1:]),
            "broadcast": ((1, *self.shape[1:]), lambda xp, x: xp.broadcast_to(x, self.shape)),
        }[self.view]
        values = widened(self.draw(rng, stored), self.dtype)
        values.reshape(-1)[: len(self.first)] = widened(self.first, self.dtype)
        return look(mx, to_ours(values, self.dtype)), look(np, values)

    def draw(self, rng, shape):
        if self.dtype == "bool":
            return rng.integers(2, size=shape)
        if self.dtype in INTEGERS:
            low = max(self.low, 0) if self.dtype in UNSIGNED else self.low
            return rng.integers(int(low), int(self.high), size=shape)
        real = rng.uniform(self.low, self.high, shape)
        if self.dtype == "complex64":
            return real + 1j * rng.uniform(self.low, self.high, shape)
        return real


@dataclass(frozen=True)
class Given:
    """An input with these very values."""

    values: object
    dtype: str = "float32"
    view = None

    def __str__(self):
        return f"{self.dtype}[{'x'.join(map(str, np.shape(self.values)))}]given"

    def make(self, _):
        exact = np.array(self.values, self.dtype) if self.dtype in INTEGERS else self.values
        values = widened(exact, self.dtype)
        return to_ours(values, self.dtype), values


class Accuracy(enum.Enum):
    """The error allowed in units of the dtype's epsilon: for 16 bits, and for more."""

    # NumPy's result, rounded once.
    EXACT = (0, 0)
    # Relative to each element.
    FUNCTION = (1, 8)
    # The same, after several steps that each round.
    COMPOSITION = (1, 32)
    # Relative to the largest element or to 1, since terms cancel.
    SUM = (2, 32)


class Case:
    """`op(xp, *inputs)` gives an array or a sequence of them, where xp is our module or NumPy.

    `numpy(*inputs)` stands in where NumPy spells the op differently. `dtype` is that of the result,
    or a tuple with one for each result; it defaults to that of the first input.
    """

    def __init__(
        self,
        name: str,
        op: Callable,
        *inputs: Random | Given,
        numpy: Callable | None = None,
        dtype: str | tuple | None = None,
        accuracy: Accuracy = Accuracy.EXACT,
    ):
        self.name = "-".join([name, *map(str, inputs)]).replace(" ", "")
        self.op = op
        self.inputs = inputs
        self.numpy = numpy or (lambda *values: op(np, *values))
        self.dtype = dtype or inputs[0].dtype
        self.accuracy = accuracy


def call(function, *args, **kwargs):
    """The op that calls the module's function on the inputs, followed by these arguments."""
    return lambda xp, *inputs: getattr(xp, function)(*inputs, *args, **kwargs)


def assert_matches(result, reference, dtype, accuracy=Accuracy.EXACT):
    assert result.dtype == our_dtype(dtype)
    assert result.shape == np.shape(reference)
    actual, expected = widened(to_numpy(result), dtype), widened(reference, dtype)
    if accuracy is Accuracy.EXACT or dtype not in INEXACT:
        np.testing.assert_array_equal(actual, expected)
        return
    limits = ml_dtypes.finfo(numpy_dtype(dtype))
    relative = accuracy.value[dtype not in HALVES] * float(limits.eps)
    scale = float(limits.smallest_normal)
    if accuracy is Accuracy.SUM:
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=relative, atol=relative * scale)
