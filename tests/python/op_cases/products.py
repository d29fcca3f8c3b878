"""Matrix products and attention."""

import functools
import itertools

import numpy as np

from op_cases.case import FLOATS, INEXACT, VIEWS, Accuracy, Case, Given, Random, call
from op_cases.reductions import softmax

Product = functools.partial(Case, accuracy=Accuracy.SUM)
matmul = call("matmul")


def unit(shape, dtype="float32", view=None):
    return Random(shape, dtype, view, low=-1, high=1)


def matrices():
    sizes = [
        (5, 7, 3),
        (1, 768, 515),
        (515, 131, 1),
        (4, 256, 320),
        (128, 256, 192),
        (131, 67, 259),
    ]
    for dtype, (m, k, n) in itertools.product(INEXACT, sizes):
        yield Product("matmul", matmul, unit((m, k), dtype), unit((k, n), dtype))
    for a, b in [
        ((7,), (7,)),
        ((7,), (7, 3)),
        ((3, 7), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 3, 7), (7,)),
        ((2, 3, 7), (7, 4)),
        ((3, 7), (2, 7, 4)),
        ((2, 1, 3, 7), (5, 7, 4)),
        ((3, 2, 17, 32), (3, 1, 32, 24)),
        ((12, 1, 64), (12, 64, 37)),
        ((3, 1), (1, 4)),
        ((0, 3), (3, 4)),
        ((3, 0), (0, 4)),
        ((0, 2, 3), (3, 4)),
        ((1, 20_001), (20_001, 2)),
        ((70_001, 2, 2), (70_001, 2, 2)),
    ]:
        yield Product("matmul", matmul, unit(a), unit(b))
    for view, dtype, rows in itertools.product(VIEWS, ("bfloat16", "float32"), (1, 40)):
        yield Product("matmul", matmul, unit((rows, 64), dtype, view), unit((64, 48), dtype))
        yield Product("matmul", matmul, unit((rows, 64), dtype), unit((64, 48), dtype, view))
    for view in VIEWS:
        yield Product("matmul", matmul, unit((3, 9, 16), view=view), unit((3, 16, 8), view=view))
        yield Product("matmul", matmul, unit((3, 9, 16)), unit((3, 16, 8), view=view))
    yield Product("matmul", matmul, unit((3, 4), "float16"), unit((4, 5)), dtype="float32")
    yield Product("matmul", matmul, Random((3, 4), "int32"), unit((4, 5)), dtype="float32")
    yield Product("matmul", matmul, Given([[np.nan, 1], [np.inf, 1]]), Given([[0, 1], [1, 1]]))
    yield Product("with itself", lambda _, x: x @ x.T, unit((33, 65)))
    for rows in (1, 33):
        inputs = unit((rows, 64)), unit((64, 96)), unit((96,))
        yield Product("a layer", lambda xp, x, w, b: xp.tanh((x * 2) @ w + b), *inputs)


def relatives():
    for dtype, bias, rows in itertools.product(FLOATS[1:3], [(), (24,), None], (1, 17)):
        c = unit((rows, 24) if bias is None else bias, dtype)
        inputs = c, unit((rows, 32), dtype), unit((32, 24), dtype)
        yield Product("addmm", call("addmm"), *inputs, numpy=lambda c, a, b: c + a @ b)
    for c, a, b in [((3, 1), (2, 3, 4), (4, 5)), ((3, 5), (3, 0), (0, 5)), ((5,), (4,), (4, 5))]:
        yield Product(
            "addmm scaled",
            call("addmm", alpha=0.5, beta=-2.0),
            *map(unit, (c, a, b)),
            numpy=lambda c, a, b: 0.5 * (a @ b) - 2 * c,
        )
    for a, b in [((5,), (5,)), ((2, 3, 5), (4, 5)), ((), (3,))]:
        yield Product("inner", call("inner"), unit(a), unit(b))
        yield Product("outer", call("outer"), unit(a), unit(b))
    for axes, b in [(0, (2,)), (1, (5, 2)), (2, (4, 5, 2)), ([[0, -1], [2, 0]], (5, 2, 3))]:
        yield Product(f"tensordot{axes}", call("tensordot", axes), unit((3, 4, 5)), unit(b))


def attention():
    def numpy(q, k, v, mask=None):
        k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
        scores = 0.25 * q @ k.swapaxes(-1, -2)
        if isinstance(mask, str):
            queries, keys = scores.shape[-2:]
            mask = np.tri(queries, keys, keys - queries, dtype=bool)
        if mask is not None:
            scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
        return softmax(scores, -1) @ v

    def op(xp, q, k, v, mask=None):
        return xp.fast.scaled_dot_product_attention(q, k, v, scale=0.25, mask=mask)

    def inputs(queries, keys, kv_heads=4, dtype="float32", view=None):
        q, k = unit((2, 4, queries, 32), dtype), Random((2, kv_heads, keys, 32), dtype, view)
        return q, k, unit((2, kv_heads, keys, 16), dtype, view)

    for qkv, mask in itertools.product(
        [
            *(inputs(9, 9, dtype=dtype) for dtype in FLOATS),
            inputs(1, 300),
            inputs(1, 37, kv_heads=2, dtype="bfloat16"),
            inputs(5, 12, kv_heads=1),
            inputs(130, 130, kv_heads=2),
            inputs(1, 37, view="unaligned"),
            inputs(6, 11, view="transposed"),
        ],
        (None, "causal"),
    ):
        ours, theirs = functools.partial(op, mask=mask), functools.partial(numpy, mask=mask)
        yield Product(f"attention,{mask=}", ours, *qkv, numpy=theirs)
    for mask in (
        Given(np.tri(5, 7, 1), "bool"),
        Random((5, 7)),
        Random((2, 1, 1, 7)),
        Random((4, 5, 7)),
    ):
        yield Product("attention", op, *inputs(5, 7, kv_heads=2), mask, numpy=numpy)


def cases():
    for family in (matrices, relatives, attention):
        yield from family()
