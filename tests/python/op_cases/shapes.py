"""Views, joining and splitting."""

import itertools

import numpy as np

from op_cases.case import VIEWS, WIDTHS, Case, Random, call


def views():
    x = Random((2, 3, 4))
    for function, *args in [
        ("reshape", (4, 6)),
        ("reshape", (-1,)),
        ("reshape", (1, 2, -1, 1, 2)),
        ("transpose",),
        ("transpose", (1, 0, 2)),
        ("transpose", (-1, 0, -2)),
        ("swapaxes", 0, -1),
        ("moveaxis", 0, -1),
        ("moveaxis", -1, 1),
        ("expand_dims", 0),
        ("expand_dims", (1, -1)),
        ("broadcast_to", (5, 2, 3, 4)),
        ("broadcast_to", (0, 2, 3, 4)),
        ("flip",),
        ("flip", -2),
    ]:
        yield Case(f"{function}{args}", call(function, *args), x)
    for view, shape in itertools.product(VIEWS, [(24,), (6, 4), (2, 3, 2, 2), (4, 6)]):
        yield Case(f"reshape{shape}", call("reshape", shape), Random((2, 3, 4), view=view))
    for axis in (None, 0, -1, (0, 2)):
        yield Case(f"squeeze{axis}", call("squeeze", axis), Random((1, 3, 1)))
    yield Case("reshape", call("reshape", (0, 7)), Random((3, 0)))
    yield Case("reshape", call("reshape", ()), Random((1, 1)))
    yield Case("flatten", call("flatten"), x, numpy=np.ravel)
    yield Case("flatten", call("flatten"), Random(()), numpy=np.ravel)
    yield Case("flatten(1,-1)", call("flatten", 1, -1), x, numpy=lambda x: x.reshape(2, 12))
    yield Case(
        "unflatten", call("unflatten", -1, (2, -1)), x, numpy=lambda x: x.reshape(2, 3, 2, 2)
    )
    yield Case("broadcast_arrays", call("broadcast_arrays"), Random((3, 1)), Random((2, 1, 4)))
    for name in ("atleast_1d", "atleast_2d", "atleast_3d"):
        yield Case(name, call(name), Random(()), Random((3,)), Random((2, 3)))
    for arguments in [(), (1, 0, 2), (-1, -1, 1), (9, 0, 1)]:
        yield Case(f"diagonal{arguments}", call("diagonal", *arguments), x)
        yield Case(f"trace{arguments}", call("trace", *arguments), Random((2, 3, 4), "int32"))
    for shape, k in itertools.product([(4,), (3, 4)], (-1, 2)):
        yield Case(f"diag{k}", call("diag", k), Random(shape))
    yield Case("stop_gradient", call("stop_gradient"), x, numpy=lambda x: x)

    def stacked(_, x):
        return (x.T.reshape(6, 4)[::-2, 1:] + 1).reshape(-1)[1::3]

    yield Case("views of views", stacked, x)
    for dtype in WIDTHS:
        large = Random((257, 515), dtype, "transposed")
        yield Case("contiguous", call("contiguous"), large, numpy=lambda x: x)
    heads = Random((2, 33, 12, 64), "bfloat16")
    yield Case("merge heads", lambda _, x: x.transpose(0, 2, 1, 3).reshape(24, -1), heads)


def joining():
    def joined(function, axis):
        return lambda xp, *parts: getattr(xp, function)(list(parts), axis=axis)

    for dtype in (*WIDTHS, "bool", "complex64"):
        parts = Random((3, 5), dtype), Random((3, 1), dtype), Random((3, 16), dtype)
        yield Case("concatenate-1", joined("concatenate", -1), *parts)
    for view, axis in itertools.product(VIEWS, (0, 1)):
        parts = Random((4, 8), view=view), Random((4, 8))
        yield Case(f"concatenate{axis}", joined("concatenate", axis), *parts)
    for axis, *shapes in [
        (0, (0, 3), (2, 3), (0, 3)),
        (1, (0, 3), (0, 2)),
        (0, (5,)),
        (None, (2, 3), (4,)),
        (1, (300, 512), (300, 513)),
    ]:
        yield Case(f"concatenate{axis}", joined("concatenate", axis), *map(Random, shapes))
    mixed = Random((3,), "int8"), Random((2,), "float16")
    yield Case("concatenate", joined("concatenate", 0), *mixed, dtype="float16")
    yield Case("concatenate itself", lambda xp, x: xp.concatenate([x, -x, x]) * 2, Random((5,)))
    yield Case("concatenate many", lambda xp, x: xp.concatenate(list(x)[::-1]), Random((300, 3)))
    for axis in (0, 1, -1):
        yield Case(f"stack{axis}", joined("stack", axis), *[Random((2, 3))] * 3)
    yield Case("stack", joined("stack", 0), Random(()), Random(()))


def splitting():
    for sections, axis in [(2, 0), (3, -1), (1, 1), ([1, 4], 1), ([0, 2, 2, 9], 0), ([], 0)]:
        for view in (None, "reversed"):
            x = Random((4, 6), view=view)
            yield Case(f"split{sections, axis}", call("split", sections, axis), x)
    yield Case("unstack", call("unstack", axis=-1), Random((4, 3)))
    yield Case("split and use", lambda xp, x: xp.multiply(*xp.split(x, 2, -1)), Random((7, 34)))


def repeating():
    x = Random((3, 4), "int16")
    for function, *args in [
        ("repeat", 2),
        ("repeat", 3, -1),
        ("repeat", 0, 0),
        ("tile", 2),
        ("tile", (2, 1, 3)),
        ("roll", 5),
        ("roll", -1, 0),
        ("roll", (1, 6), (0, 1)),
        ("pad", 2),
        ("pad", [(0, 1), (2, 0)]),
        *(("pad", [(1, 2), (2, 1)], mode) for mode in ("edge", "reflect", "symmetric")),
    ]:
        yield Case(f"{function}{args}", call(function, *args), x)
    yield Case("pad with a value", call("pad", (1, 2), constant_values=7), x)


def cases():
    for family in (views, joining, splitting, repeating):
        yield from family()
