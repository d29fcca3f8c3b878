"""Ops that make an array from nothing, or from another's shape."""

import numpy as np

from op_cases.case import DTYPES, WIDTHS, Accuracy, Case, Random, call, our_dtype


def made(function, *args, dtype, accuracy=Accuracy.EXACT, **kwargs):
    return Case(
        f"{function}{args}{kwargs or ''}-{dtype}",
        call(function, *args, dtype=our_dtype(dtype), **kwargs),
        numpy=lambda: getattr(np, function)(*args, **kwargs),
        dtype=dtype,
        accuracy=accuracy,
    )


def cases():
    for dtype in DTYPES:
        yield made("ones", (3, 5), dtype=dtype)
    for dtype in WIDTHS:
        yield made("zeros", (3, 5), dtype=dtype)
        yield made("full", (1031,), 7, dtype=dtype)
        yield made("arange", 3, 100, 7, dtype=dtype)
        yield made("eye", 4, 6, 1, dtype=dtype)
        yield Case("zeros_like", call("zeros_like"), Random((2, 3), dtype))
        yield Case("ones_like", call("ones_like"), Random((2, 3), dtype, "transposed"))
    for shape in [(), (0,), (3, 0, 2), 5, (1 << 20,)]:
        yield made("ones", shape, dtype="float32")
    yield made("full", (2,), 2**62 + 1, dtype="int64")
    yield made("full", (2,), 0.1, dtype="float64")
    yield made("full", (2,), 1 - 2j, dtype="complex64")
    yield Case("full", lambda xp, x: xp.full((4, 3), x), Random((3,)))

    for args in [(0,), (5,), (-3, 4), (10, 0, -3), (5, 2), (300_001,)]:
        yield Case(f"arange{args}", call("arange", *args), dtype="int32")
    for args in [(0.0, 1.0, 0.125), (2.5,), (1.0, -1.0, -0.3)]:
        yield Case(f"arange{args}", call("arange", *args), dtype="float32", accuracy=Accuracy.SUM)
    yield made("arange", 2**40, 2**40 + 5, dtype="int64")
    yield made("arange", 3000, dtype="float16")
    for args in [(0, 1), (-2.5, 7, 11), (3, 3, 1), (1, 0, 0)]:
        yield made("linspace", *args, dtype="float32", accuracy=Accuracy.SUM)
    yield made("linspace", 0.1, 0.9, 7, dtype="float64", accuracy=Accuracy.SUM)

    for indexing in ("xy", "ij"):
        grid = call("meshgrid", indexing=indexing)
        yield Case(f"meshgrid,{indexing}", grid, Random((2,)), Random((3,)), Random((4,)))
    yield made("identity", 5, dtype="float32")
    for k in (-7, -1, 0, 2):
        yield made("eye", 5, 3, k, dtype="float32")
        yield made("tri", 4, 5, k, dtype="int32")
        yield Case(f"tril{k}", call("tril", k), Random((2, 4, 5)))
        yield Case(f"triu{k}", call("triu", k), Random((5, 4), "int16", "transposed"))
