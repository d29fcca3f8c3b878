"""Reading and writing by slices and by index arrays."""

import functools
import itertools

import numpy as np

from op_cases.case import INTEGERS, VIEWS, WIDTHS, Accuracy, Case, Given, Random, call

SLICES = {
    "1": np.s_[1],
    "-1,2,-3": np.s_[-1, 2, -3],
    "1:3": np.s_[1:3],
    ":,::2": np.s_[:, ::2],
    "::-1": np.s_[::-1],
    "...,5:0:-2": np.s_[..., 5:0:-2],
    "...,1:2,:": np.s_[..., 1:2, :],
    "None,-2:,...,None,0": np.s_[None, -2:, ..., None, 0],
    "3:1": np.s_[3:1],
    "-99:99": np.s_[-99:99],
    "...": np.s_[...],
}

# Each takes two index arrays.
ARRAY_INDICES = {
    "i": lambda i, _: np.s_[i],
    ":,i": lambda i, _: np.s_[:, i],
    "...,i": lambda i, _: np.s_[..., i],
    "i,j": lambda i, j: np.s_[i, j],
    "i,:,j": lambda i, j: np.s_[i, :, j],
    "::-1,i,j": lambda i, j: np.s_[::-1, i, j],
    "1,1:4,i": lambda i, _: np.s_[1, 1:4, i],
    "None,i,None,j": lambda i, j: np.s_[None, i, None, j],
}


def indices(shape, extent, dtype="int32", view=None):
    return Random(shape, dtype, view, low=-extent, high=extent)


def assigned(xp, x, index, value):
    y = xp.array(x)
    y[index] = value
    return y


def reading():
    x = Random((4, 5, 6))
    for name, index in SLICES.items():
        for view in (None, "reversed"):
            yield Case(f"[{name}]", lambda _, x, index=index: x[index], Random(x.shape, view=view))
    for name, index in ARRAY_INDICES.items():
        i, j = indices((2, 3), 4), indices((3,), 4)
        yield Case(f"[{name}]", lambda _, x, i, j, index=index: x[index(i, j)], x, i, j)

    for axis, shape in itertools.product((None, 0, 1, -1), [(), (7,), (2, 3), (0,)]):
        yield Case(f"take{axis}", call("take", axis), x, indices(shape, 4))
    for dtype in INTEGERS:
        yield Case("take", call("take", 1), x, indices((9,), 5, dtype))
    for dtype in (*WIDTHS, "bool", "complex64"):
        yield Case("take", call("take", 0), Random((300, 256), dtype), indices((4, 129), 300))
    for view in VIEWS:
        yield Case("take", call("take", 0), Random((9, 16), view=view), indices((3, 5), 9))
        yield Case("take", call("take", 1), Random((9, 16)), indices((3, 5), 16, view=view))
    yield Case("take", call("take"), Random((1000,)), indices((300_001,), 1000))
    yield Case(
        "slice at an array",
        lambda xp, x, start: xp.slice(x, start, (0, 2), (2, 5, 3)),
        x,
        Given([1, 2], "int32"),
        numpy=lambda x, _: x[1:3, :, 2:5],
    )
    yield Case("take fused", lambda _, x, i: (x * 2)[i // 2] - x[0], x, indices((7,), 8))
    yield Case("take of take", lambda _, x, i: x[i[i]], Random((9,)), indices((9,), 9))
    for axis, shape in [
        (0, (7, 5, 6)),
        (1, (4, 1, 6)),
        (-1, (4, 5, 2)),
        (1, (1, 3, 1)),
        (None, (9,)),
    ]:
        yield Case(f"take_along_axis{axis}", call("take_along_axis", axis), x, indices(shape, 4))


def assigning():
    x = Random((4, 5, 6))
    for name, index in SLICES.items():
        value = Random(np.empty(x.shape)[index].shape)
        yield Case(f"[{name}]=", lambda xp, x, v, index=index: assigned(xp, x, index, v), x, value)
        yield Case(f"[{name}]=2", lambda xp, x, index=index: assigned(xp, x, index, 2), x)
    for name, index in ARRAY_INDICES.items():
        yield Case(
            f"[{name}]=",
            lambda xp, x, i, j, v, index=index: assigned(xp, x, index(i, j), v),
            x,
            Given([[0, -1], [2, 1]], "int32"),
            Given([3, 1], "uint8"),
            Random(np.empty(x.shape)[index(np.zeros((2, 2), int), np.zeros(2, int))].shape),
        )

    def into_middle(xp, x, value):
        return assigned(xp, x, np.s_[:, 3:19], value)

    for dtype in (*WIDTHS, "bool", "complex64"):
        yield Case("[:,3:19]=", into_middle, Random((70, 32), dtype), Random((16,), dtype))
    for view in VIEWS:
        yield Case("[:,3:19]=", into_middle, Random((5, 32), view=view), Random((5, 16)))
        yield Case("[:,3:19]=", into_middle, Random((5, 32)), Random((5, 16), view=view))
    yield Case("[:,3:19]=", into_middle, Random((5, 32), "int16"), Random((5, 16)))

    yield Case(
        "slice_update at an array",
        call("slice_update", (1,)),
        x,
        Random((4, 2, 6)),
        Given([3], "int32"),
        numpy=lambda x, update, _: assigned(np, x, np.s_[:, 3:5], update),
    )

    def overlapping(target, source):
        def op(_, x):
            y = x + 1
            y[target] = y[source] * 2
            return y

        return op

    long = Random((100_003,), "int32", high=999)
    yield Case("shift right", overlapping(np.s_[1:], np.s_[:-1]), long)
    yield Case("shift left", overlapping(np.s_[:-1], np.s_[1:]), long)
    yield Case("reverse", overlapping(np.s_[:], np.s_[::-1]), long)

    def put_along_axis(x, i, values, axis):
        y = x.copy()
        np.put_along_axis(y, i, values, axis)
        return y

    for axis, i, values in [
        (0, [[0, 2, -1, 1]], (1, 4)),
        (-1, [[3, 0], [1, 2], [0, -1]], (3, 2)),
        (1, [[1], [0], [3]], ()),
        (None, [11, 0, 5], (3,)),
    ]:
        inputs = Random((3, 4)), Given(i, "int32"), Random(values)
        numpy = functools.partial(put_along_axis, axis=axis)
        yield Case(f"put_along_axis{axis}", call("put_along_axis", axis), *inputs, numpy=numpy)


def accumulating():
    def at(name, *inputs, index=lambda i: i, accuracy=Accuracy.EXACT, label="i"):
        def numpy(x, i, values):
            y = x.copy()
            getattr(np, name).at(y, index(i), values)
            return y

        def op(_, x, i, values):
            return getattr(x.at[index(i)], name)(values)

        return Case(f"at[{label}].{name}", op, *inputs, numpy=numpy, accuracy=accuracy)

    for name in ("add", "subtract", "multiply", "maximum", "minimum"):
        for dtype in ("int8", "int32", "int64", "float32"):
            x, values = Random((5, 3), dtype), Random((11, 3), dtype, low=-2, high=2)
            yield at(name, x, indices((11,), 5), values, accuracy=Accuracy.SUM)
        x, i = Random((4, 6)), indices((9,), 6)
        yield at(name, x, i, Random((3,)), index=lambda _: np.s_[1:3, ::2], label="1:3,::2")
    x, i = Random((4, 6)), indices((9,), 4)
    yield at("divide", x, i, Random((9, 1), low=1), accuracy=Accuracy.SUM)
    yield at("maximum", x, i, Random((9, 6), first=(np.nan,)))
    yield at("add", x, indices((0,), 4), Random((0, 6)))
    for label, index in {":,i": lambda i: np.s_[:, i], "i,i": lambda i: np.s_[i, i]}.items():
        yield at("add", x, i, Random((9,)), index=index, label=label, accuracy=Accuracy.SUM)
    for dtype in ("float16", "bfloat16", "float64", "complex64"):
        yield at("add", Random((4, 6), dtype), i, Random((9, 6), dtype), accuracy=Accuracy.SUM)
    table, rows = Random((100, 256)), Random((1000, 256))
    yield at("add", table, indices((1000,), 100), rows, accuracy=Accuracy.SUM)
    yield at("add", Random((7,), "int32"), indices((20_001,), 7), Random((), "int32", low=1))


def cases():
    for family in (reading, assigning, accumulating):
        yield from family()
