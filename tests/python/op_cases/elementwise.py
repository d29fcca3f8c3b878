"""The elementwise family: each function, then the layouts and sizes that its kernels tell apart."""

import itertools
import math
import operator
import statistics

import numpy as np

from op_cases.case import (
    DTYPES,
    FLOATS,
    INEXACT,
    INTEGERS,
    SIGNED,
    VIEWS,
    WIDTHS,
    Accuracy,
    Case,
    Given,
    Random,
    call,
    numpy_dtype,
    our_dtype,
    widened,
)

NAN, INF = math.nan, math.inf
SPECIAL = (NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.5, 1e-3, -1e-3, 30.0, -30.0, 1000.0)
# Some whole vectors and a tail.
LENGTH = (131,)


@np.vectorize
def erfinv(x):
    if not abs(x) < 1:
        return math.copysign(INF, x) if abs(x) == 1 else NAN
    y = statistics.NormalDist().inv_cdf((x + 1) / 2) / math.sqrt(2)
    # A Newton step restores the digits that x + 1 loses.
    error = math.erf(y) - x if abs(x) < 0.5 else math.copysign(1 - abs(x) - math.erfc(abs(y)), x)
    return y - error * math.exp(y * y) * math.sqrt(math.pi) / 2


NOT_IN_NUMPY = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "erfinv": erfinv,
}

# The interval on which each function is drawn. transform_cases.py takes these, and the functions of
# two arrays, to check their gradients and vmap.
REAL_FUNCTIONS = {
    "expm1": (-4, 4),
    "sigmoid": (-8, 8),
    "erf": (-3, 3),
    "erfc": (-3, 3),
    "erfinv": (-0.99, 0.99),
    "degrees": (-4, 4),
    "radians": (-400, 400),
}
COMPLEX_FUNCTIONS = {
    **dict.fromkeys(["sqrt", "rsqrt", "log", "log2", "log10", "reciprocal"], (0.01, 50)),
    **dict.fromkeys(["exp", "sin", "cos", "tan", "sinh", "cosh", "tanh"], (-6, 6)),
    **dict.fromkeys(["arcsin", "arccos", "arctanh", "log1p"], (-0.99, 0.99)),
    **dict.fromkeys(["arctan", "arcsinh"], (-20, 20)),
    "arccosh": (1, 20),
}
BINARY_FUNCTIONS = {
    "power": Accuracy.FUNCTION,
    "arctan2": Accuracy.FUNCTION,
    "logaddexp": Accuracy.SUM,
}


def reference(name):
    return NOT_IN_NUMPY.get(name) or getattr(np, name)


def edge_values(dtype):
    if dtype == "bool":
        return [False, True]
    if dtype in FLOATS:
        return [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 7.25]
    if dtype == "complex64":
        return [0, 1, -2.5, 1j, 1 + 2j, 1 - 2j, -3 + 0.5j]
    limits = np.iinfo(dtype)
    negative = [-1, -7, limits.min] if dtype in SIGNED else []
    return [0, 1, 2, 7, limits.bits - 1, limits.bits, limits.max - 1, limits.max, *negative]


def all_pairs(dtype):
    values = edge_values(dtype)
    return Given([[value] for value in values], dtype), Given(values, dtype)


def functions():
    for name, (low, high) in (REAL_FUNCTIONS | COMPLEX_FUNCTIONS).items():
        numpy = reference(name)
        common = {"numpy": numpy, "accuracy": Accuracy.FUNCTION}
        for dtype in FLOATS:
            yield Case(name, call(name), Random(LENGTH, dtype, None, low, high, SPECIAL), **common)
        if name in COMPLEX_FUNCTIONS:
            x = Random(LENGTH, "complex64", None, max(low, -2), min(high, 2))
            yield Case(name, call(name), x, numpy=numpy, accuracy=Accuracy.SUM)
    for name in ("sqrt", "exp", "log", "tanh"):
        x = Random(LENGTH, "int32", low=0, high=20)
        yield Case(name, call(name), x, dtype="float32", accuracy=Accuracy.FUNCTION)
    for name in ("sin", "cos", "tan"):
        x = Random(LENGTH, low=-1e9, high=1e9)
        yield Case(f"{name} far from zero", call(name), x, accuracy=Accuracy.FUNCTION)
    x = Random((4099,), low=-100, high=89)
    yield Case("exp over its range", call("exp"), x, accuracy=Accuracy.FUNCTION)
    x = Given([1e-45, 1e-40, 1.2e-38, 1 - 1e-7, 1 + 2e-7, 3e38])
    yield Case("log over its range", call("log"), x, accuracy=Accuracy.FUNCTION)
    for name in ("expm1", "log1p", "tanh", "sinh", "arcsinh", "arctanh"):
        x = Random(LENGTH, low=-1e-6, high=1e-6)
        yield Case(f"{name} near zero", call(name), x, accuracy=Accuracy.FUNCTION)


def exact_unary():
    def each(*names):
        return lambda xp, x: [getattr(xp, name)(x) for name in names]

    for dtype in INTEGERS + FLOATS:
        x = Given(edge_values(dtype), dtype)
        yield Case("abs,negative,sign,square", each("abs", "negative", "sign", "square"), x)
    for dtype in (*FLOATS, "int32"):
        x = Random(LENGTH, dtype, first=SPECIAL if dtype in FLOATS else ())
        yield Case("floor,ceil,trunc,round", each("floor", "ceil", "trunc", "round"), x)
        tests = each("isnan", "isinf", "isfinite", "isposinf", "isneginf", "logical_not")
        yield Case("classify", tests, x, dtype="bool")
    for dtype in ("bool", *INTEGERS):
        yield Case("invert", lambda _, x: ~x, Given(edge_values(dtype), dtype))
    for decimals in (-1, 2):
        x = Random(LENGTH, "float64", low=-99, high=99)
        yield Case(f"round{decimals}", call("round", decimals), x, accuracy=Accuracy.FUNCTION)

    z = Random(LENGTH, "complex64")
    yield Case("real,imag", each("real", "imag"), z, dtype="float32")
    yield Case("real,imag", each("real", "imag", "conjugate"), Random(LENGTH))
    yield Case("conjugate,negative,round", each("conjugate", "negative", "round"), z)
    yield Case("sign,square", each("sign", "square"), z, accuracy=Accuracy.SUM)
    yield Case("abs", call("abs"), z, dtype="float32", accuracy=Accuracy.FUNCTION)
    x = Given([NAN, INF, -INF, 1.5])
    yield Case("nan_to_num", call("nan_to_num", nan=1.0, posinf=2.0, neginf=-3.0), x)


def binary():
    def each(*names):
        return lambda xp, a, b: [getattr(xp, name)(a, b) for name in names]

    comparisons = each("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
    for dtype in DTYPES:
        pairs = all_pairs(dtype)
        yield Case("compare", comparisons, *pairs, dtype="bool")
        for name in ("add", "multiply", "maximum", "minimum"):
            yield Case(name, call(name), *pairs)
        if dtype != "bool":
            yield Case("subtract", call("subtract"), *pairs)
    for dtype in INTEGERS + FLOATS:
        for name in ("floor_divide", "remainder"):
            yield Case(name, call(name), *all_pairs(dtype))
    for dtype in ("bool", *INTEGERS):
        yield Case("bitwise", each("bitwise_and", "bitwise_or", "bitwise_xor"), *all_pairs(dtype))
    for dtype in INTEGERS:
        yield Case("shift", each("left_shift", "right_shift"), *all_pairs(dtype))
        yield Case("power", call("power"), all_pairs(dtype)[0], Given([0, 1, 2, 5, 63], dtype))
    for dtype in FLOATS:
        a, b = Random(LENGTH, dtype, low=0.1), Random(LENGTH, dtype)
        for inputs in (all_pairs(dtype), (a, b)):
            yield Case("divide", call("divide"), *inputs)
            for name, accuracy in BINARY_FUNCTIONS.items():
                yield Case(name, call(name), *inputs, numpy=reference(name), accuracy=accuracy)
    z = Random(LENGTH, "complex64", low=0.5, high=2)
    for name in ("multiply", "divide", "power"):
        yield Case(name, call(name), z, z, accuracy=Accuracy.SUM)
    for dtype in ("bool", "int8", "float32"):
        yield Case(
            "logical",
            each("logical_and", "logical_or", "logical_xor"),
            *all_pairs(dtype),
            dtype="bool",
        )
    a, b = Random(LENGTH, "int32", low=-99, high=99), Random(LENGTH, "int32", low=1, high=9)
    yield Case("divide", call("divide"), a, b, dtype="float32")
    yield Case("divmod", call("divmod"), a, b)
    for equal_nan in (False, True):
        for name in ("isclose", "allclose", "array_equal"):
            x, y = Given([1, NAN, INF, 5]), Given([1, NAN, INF, 5.00001])
            op = call(name, equal_nan=equal_nan)
            yield Case(f"{name},{equal_nan=}", op, x, y, dtype="bool")
    yield Case("isclose", call("isclose"), *all_pairs("float32"), dtype="bool")


def scalars_and_operators():
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        apply = getattr(operator, name)
        for dtype in ("int16", "bfloat16", "float64"):
            yield Case(
                f"{name} a scalar",
                lambda _, x, apply=apply: [apply(x, 3), apply(3, x)],
                Random(LENGTH, dtype, low=1, high=5),
                dtype="float32" if (name, dtype) == ("truediv", "int16") else dtype,
                accuracy=Accuracy.FUNCTION if name == "pow" else Accuracy.EXACT,
            )
    yield Case("an exact scalar", lambda _, x: x * 0.1, Random(LENGTH, "float64"))
    yield Case("a wide scalar", lambda _, x: x + (2**62 + 1), Random(LENGTH, "int64"))
    yield Case("a complex scalar", lambda _, x: x * 2j, Random(LENGTH), dtype="complex64")
    bits = Random(LENGTH, "uint16", high=999)
    yield Case("bit operators", lambda _, x: [x & 5, x | 5, x ^ 5, x << 3, x >> 3], bits)
    for a, b, dtype in [
        ("uint8", "int8", "int16"),
        ("uint32", "int32", "int64"),
        ("int64", "float16", "float16"),
        ("float16", "bfloat16", "float32"),
        ("bool", "float64", "float64"),
        ("float32", "complex64", "complex64"),
    ]:
        yield Case("add", call("add"), Random(LENGTH, a), Random(LENGTH, b), dtype=dtype)


def selection():
    for dtype in (*WIDTHS, "bool", "complex64"):
        inputs = Random((5, 1), "bool"), Random((5, 7), dtype), Random((7,), dtype)
        yield Case("where", call("where"), *inputs, dtype=dtype)
    yield Case("where", lambda xp, x: xp.where(x > 0, x, -INF), Random(LENGTH, first=SPECIAL))
    for low, high in [(-1, 2), (None, 0), (0, None)]:
        yield Case(f"clip{low, high}", call("clip", low, high), Random(LENGTH, first=SPECIAL))
    yield Case(
        "clip", call("clip"), Random((4, 5), "int8"), Given(-1, "int8"), Random((5,), "int8")
    )


def casts():
    for source in DTYPES:
        # A float outside an integer's range has no one right conversion.
        x = Random(LENGTH, source, low=0, high=120, first=(0,))
        yield Case(
            "astype",
            lambda _, x: [x.astype(our_dtype(dtype)) for dtype in DTYPES],
            x,
            numpy=lambda x: [widened(x, dtype) for dtype in DTYPES],
            dtype=DTYPES,
        )
    for source, targets in [
        *((dtype, ("bool", *INTEGERS, "float32", "float64")) for dtype in INTEGERS),
        *((dtype, ("bool", *INEXACT)) for dtype in FLOATS),
    ]:
        rounding = [65519.0, 65520.0, 1e-7, 1 + 2**-8, 1 + 3 * 2**-8] if source in FLOATS else []
        yield Case(
            "astype at the edges",
            lambda _, x, targets=targets: [x.astype(our_dtype(dtype)) for dtype in targets],
            Given(edge_values(source) + rounding, source),
            numpy=lambda x, targets=targets: [widened(x, dtype) for dtype in targets],
            dtype=targets,
        )
    for source, target in [
        ("float32", "uint32"),
        ("bfloat16", "int16"),
        ("int64", "uint8"),
        ("uint8", "uint32"),
        ("complex64", "float32"),
    ]:
        yield Case(
            f"view as {target}",
            lambda _, x, target=target: x.view(our_dtype(target)),
            Random((3, 8), source),
            numpy=lambda x, source=source, target=target: x.astype(numpy_dtype(source)).view(
                target
            ),
            dtype=target,
        )


def layouts():
    add = call("add")
    for dtype, view in itertools.product(WIDTHS, VIEWS):
        yield Case("add", add, Random((33, 64), dtype, view), Random((33, 64), dtype))
        yield Case("negative", call("negative"), Random((1031,), dtype, view))
    for a, b in itertools.combinations(VIEWS, 2):
        yield Case("add", add, Random((3, 5, 16), view=a), Random((3, 5, 16), view=b))
    for a, b in [
        ((), ()),
        ((), (7,)),
        ((1,), (1, 1)),
        ((0,), (1,)),
        ((3, 0), (2, 1, 1)),
        ((64, 1), (1, 64)),
        ((65, 128), (128,)),
        ((4099, 3), (3,)),
        ((2, 1, 3, 1, 4), (5, 1, 2, 1)),
        ((2, 1, 2, 1, 2, 1, 2, 1, 2), (3, 1, 3, 1, 3, 1, 3, 1)),
        ((70_001, 1, 2), (2, 1)),
    ]:
        for dtype in ("bfloat16", "float32"):
            yield Case("subtract", call("subtract"), Random(a, dtype), Random(b, dtype))
    for dtype, view in itertools.product(("bfloat16", "float32"), (None, *VIEWS)):
        yield Case("add", add, Random((515, 1024), dtype, view), Random((1024,), dtype))
    for dtype in WIDTHS:
        yield Case("add", add, Random((1_000_003,), dtype), Random((1_000_003,), dtype))


def chains():
    def gelu(xp, x):
        return 0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))

    def long_chain(_, x, y):
        for _ in range(300):
            x = x * y + y
        return x

    def shared(xp, x):
        y = x * x
        return [y, xp.maximum(y.T, x) - y, y[::-1] + 1]

    for dtype in FLOATS:
        yield Case("gelu", gelu, Random((300, 1024), dtype), accuracy=Accuracy.SUM)
    for dtype in FLOATS[:3]:
        yield Case(
            "each op rounds",
            lambda _, a, b, c: a * b + c,
            *[Random((1031,), dtype)] * 3,
            numpy=lambda a, b, c, dtype=dtype: widened(a * b, dtype) + c,
        )
    yield Case("a long chain", long_chain, Random(LENGTH, "int32"), Random(LENGTH, "int32"))
    yield Case("a shared value", shared, Random((37, 37), "int32"))
    rows = Random((600, 9), "int32")
    yield Case("many operands", lambda _, x: sum(x[i] for i in range(600)), rows)


def cases():
    for family in (
        functions,
        exact_unary,
        binary,
        scalars_and_operators,
        selection,
        casts,
        layouts,
        chains,
    ):
        yield from family()
