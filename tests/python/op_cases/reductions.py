"""Reductions, and the normalisations that are built on them."""

import functools
import itertools
import math

import numpy as np

from op_cases.case import (
    DTYPES,
    FLOATS,
    INEXACT,
    INTEGERS,
    UNSIGNED,
    VIEWS,
    Accuracy,
    Case,
    Given,
    Random,
    call,
)

NAN, INF = math.nan, math.inf
EPS = 2**-16

# Shapes and axes that take different kernels: short and long rows, columns, and mixtures.
GEOMETRIES = [
    ((1_000_003,), None),
    ((3, 100_001), -1),
    ((70, 4096), -1),
    ((1031, 33), -1),
    ((70_001, 3), -1),
    ((100_001, 3), 0),
    ((1031, 512), 0),
    ((3, 70_001), 0),
    ((17, 129, 65), 1),
    ((33, 17, 129), (0, 2)),
]


def softmax(x, axis=None):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def logsumexp(x, axis=None, keepdims=False):
    return np.logaddexp.reduce(x, axis, keepdims=keepdims)


def result_dtype(name, dtype):
    if name in ("all", "any"):
        return "bool"
    if name in ("argmax", "argmin"):
        return "uint32"
    if name in ("mean", "var", "std", "softmax", "logsumexp"):
        return dtype if dtype in INEXACT else "float32"
    if name in ("sum", "prod") and dtype in ("bool", "uint8", "uint16", "int8", "int16"):
        return "uint32" if dtype in UNSIGNED else "int32"
    return dtype


def reduced(name, x, **kwargs):
    numpy = {"softmax": softmax, "logsumexp": logsumexp}.get(name) or getattr(np, name)
    return Case(
        ",".join([name, *(f"{key}={value}" for key, value in kwargs.items())]),
        call(name, **kwargs),
        x,
        numpy=functools.partial(numpy, **kwargs),
        dtype=result_dtype(name, x.dtype),
        accuracy={
            "max": Accuracy.EXACT,
            "min": Accuracy.EXACT,
            "softmax": Accuracy.COMPOSITION,
        }.get(name, Accuracy.SUM),
    )


def by_dtype():
    for dtype in DTYPES:
        x = Random((5, 67), dtype, low=-100, high=100)
        for name in ("sum", "max", "min"):
            yield reduced(name, x, axis=1)
        yield reduced("prod", Random((5, 6), dtype, low=1, high=4), axis=1)
        if dtype != "complex64":
            yield reduced("argmax", x, axis=1)
    for dtype in ("bool", "int8", "uint64", *INEXACT):
        yield reduced("mean", Random((5, 67), dtype), axis=-1)
    for dtype in ("int32", *FLOATS):
        for name in ("var", "std", "argmin", "logsumexp"):
            yield reduced(name, Random((5, 67), dtype), axis=-1)
    for name, dtype in itertools.product(("all", "any"), ("bool", "int16", "float32")):
        yield reduced(name, Given([[0, 0, 0], [0, 2, 0], [1, 1, 3]], dtype), axis=1)
    for dtype in INTEGERS[::3]:
        limits = np.iinfo(dtype)
        x = Given([[limits.min] * 3, [limits.max] * 3, [1, limits.max, limits.min]], dtype)
        for name in ("sum", "max", "min", "argmax", "argmin"):
            yield reduced(name, x, axis=1)


def by_axis():
    x = Random((3, 4, 5), low=0.5, high=1.5)
    for name in ("sum", "prod", "max", "mean", "var", "logsumexp"):
        for axis in (None, 0, -2, (0, -1)):
            yield reduced(name, x, axis=axis)
        yield reduced(name, x, axis=(1, 2), keepdims=True)
    for name, axis in itertools.product(("argmax", "argmin"), (None, 0, -2)):
        yield reduced(name, x, axis=axis, keepdims=axis == 0)
    yield reduced("sum", x, axis=())
    yield reduced("var", x, axis=1, ddof=1)
    yield reduced("sum", Random((2, 3, 2, 3, 2, 3)), axis=(0, 2, 4))
    for name in ("sum", "max", "mean", "argmax"):
        yield reduced(name, Random(()))
        yield reduced(name, Random((4, 1)), axis=1)
        yield reduced(name, Random((0, 3)), axis=1)
    for name in ("sum", "prod", "mean", "all", "any"):
        yield reduced(name, Random((0, 3)), axis=0)


def by_layout():
    for view, axis in itertools.product(VIEWS, (None, 0, 1)):
        yield reduced("sum", Random((67, 256), view=view, low=-1), axis=axis)
        yield reduced("argmax", Random((67, 256), "int16", view, high=99), axis=axis)
    for shape, axis in GEOMETRIES:
        yield reduced("sum", Random(shape, low=-1), axis=axis)
        yield reduced("mean", Random(shape, "bfloat16", low=0), axis=axis)
        yield reduced("sum", Random(shape, "int8", low=-128, high=128), axis=axis)
        yield reduced("min", Random(shape), axis=axis)
        if not isinstance(axis, tuple):
            # Few distinct values, so that the first of many ties must win.
            yield reduced("argmax", Random(shape, "int32", high=999), axis=axis)


def hard_values():
    rows = [[1, NAN, 3, NAN], [-INF] * 4, [INF, 2, INF, -INF], [NAN, 1, 2, 3], [2, 2, 1, 1]]
    late = np.zeros(300_001)
    late[[200_000, 250_000]] = NAN
    for name in ("sum", "max", "min", "argmax", "argmin"):
        for dtype in ("bfloat16", "float32"):
            yield reduced(name, Given(rows, dtype), axis=1)
        yield reduced(name, Given(late))
    yield reduced("sum", Given(np.ones(70_000), "bfloat16"))
    yield reduced("mean", Given(np.full(70_000, 100), "float16"))
    yield reduced("var", Random((4, 1000), low=999, high=1001), axis=1)
    extremes = Given(
        [[1000, 1001, 999], [-1000, -1001, -INF], [-INF] * 3, [INF, 0, 1], [NAN, 0, 1]]
    )
    yield reduced("logsumexp", extremes, axis=1)
    yield reduced("softmax", Given(extremes.values[:2]), axis=1)


def normalisations():
    def layer_norm(x, weight=1, bias=0):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt(x.var(-1, keepdims=True) + EPS) * weight + bias

    def rms_norm(x, weight=1):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPS) * weight

    def our_layer_norm(xp, x, weight=None, bias=None):
        return xp.fast.layer_norm(x, weight, bias, EPS)

    def our_rms_norm(xp, x, weight=None):
        return xp.fast.rms_norm(x, weight, EPS)

    shapes = [(1, 1, 768), (2, 3, 1), (0, 8), (1031, 7), (9, 4096), (2, 50_257)]
    for x in [
        *(Random((5, 131), dtype) for dtype in FLOATS),
        *(Random((5, 64), view=view) for view in VIEWS),
        *(Random(shape, dtype) for shape in shapes for dtype in ("bfloat16", "float32")),
    ]:
        row = Random(x.shape[-1:], x.dtype)
        yield reduced("softmax", x, axis=-1)
        yield Case(
            "layer_norm", our_layer_norm, x, row, row, numpy=layer_norm, accuracy=Accuracy.SUM
        )
        yield Case("rms_norm", our_rms_norm, x, row, numpy=rms_norm, accuracy=Accuracy.SUM)
    x = Random((3, 4, 5))
    yield Case("layer_norm", our_layer_norm, x, numpy=layer_norm, accuracy=Accuracy.SUM)
    yield Case("rms_norm", our_rms_norm, x, numpy=rms_norm, accuracy=Accuracy.SUM)
    for axis in (None, 0, 1, (0, 2)):
        yield reduced("softmax", x, axis=axis)
    yield reduced("softmax", Random((3, 5), "int32"), axis=-1)


def fused():
    ops = {
        "sum of a product": lambda _, x: (x * x[0]).sum(-1) + 1,
        "rows and columns": lambda _, x: x - x.max(0) + x.min(1, keepdims=True),
        "a row's sum across columns": lambda _, x: x + x.sum(1),
        "sum of a maximum": lambda _, x: x.max(1).sum(),
        "several of one row": lambda _, x: [x.sum(1), x.max(1), x - x.min(1, keepdims=True)],
        "sum of a transpose": lambda _, x: (x + x.T).sum(0)[::-1],
        "sum of a reshape": lambda _, x: (x[:, 1:] * 2).reshape(-1, 8).sum(1),
    }
    for (name, op), extent in itertools.product(ops.items(), (9, 513)):
        yield Case(name, op, Random((extent, extent), "int32", low=-99, high=99))


def cases():
    for family in (by_dtype, by_axis, by_layout, hard_values, normalisations, fused):
        yield from family()
