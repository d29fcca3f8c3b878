"""The arrays that cases name. A case runs once for each dtype that its inputs can have."""

import functools

import numpy as np

REALS = "float16 bfloat16 float32 float64".split()
DTYPES = [
    *"bool_ uint8 uint16 uint32 uint64 int8 int16 int32 int64".split(),
    *REALS,
    "complex64",
]
# In every dtype. `y` has no zero, and `T` is the dtype itself.
SWEPT = {
    "x": (3, 4),
    "y": (3, 4),
    "v": (4,),
    "cube": (2, 3, 4),
    "point": (),
    "empty": (0, 4),
    "strided": (3, 4),
    "T": None,
}
# In every dtype for each dtype of the others, and with no zero. `U` is the dtype itself.
CROSSED = {"other": (4,), "U": None}
# In float32.
FIXED = {"X": (3, 4), "Y": (3, 4), "V": (4,), "CUBE": (2, 3, 4), "POINT": (), "EMPTY": (0, 4)}
LITERAL = {
    "I": np.array([2, 0, -1, 2], np.int32),
    "ROWS": np.array([[1], [3], [0]], np.uint32),
    "MASK": np.arange(12).reshape(3, 4) % 3 == 1,
    "ODD": np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, -2.5, 80], np.float32),
    "SPD": np.array([[4, 1, 0.5], [1, 3, -1], [0.5, -1, 5]], np.float32),
    "SQUARE": np.array([[1, 4, 0.5], [2, -1, 1], [-3, 0.25, 2]], np.float32),
}


def dtype_choices(names):
    """For the swept inputs, and for the crossed. `F` is each real dtype, and `real` draws in it."""
    first = DTYPES if names & SWEPT.keys() else REALS if names & {"F", "real"} else [""]
    return first, DTYPES if names & CROSSED.keys() else [""]


@functools.cache
def elements(name, shape, dtype):
    random = np.random.default_rng([*name.encode(), *shape])
    if "int" in dtype or dtype == "bool_":
        low = 1 if name in ("y", "other") else -5 if dtype.startswith("int") else 0
        return random.integers(low, 2 if dtype == "bool_" else 6, shape).astype(dtype)
    # Multiples of 1/32, which every dtype holds exactly.
    parts = (2 * random.integers(-40, 40, (2, *shape)) + 1) / 32
    return (parts[0] + 1j * parts[1]).astype(dtype) if dtype == "complex64" else parts[0]


def drawn(mx, name, shape, dtype):
    if shape is None:
        return getattr(mx, dtype)
    if name == "strided":
        return drawn(mx, "base", (8, 3), dtype)[::-2].T
    return mx.array(np.asarray(elements(name, shape, dtype)), getattr(mx, dtype))


def made(mx, names, dtypes):
    first, second = dtypes
    scope = {name: mx.array(LITERAL[name]) for name in names & LITERAL.keys()}
    for shapes, dtype in (SWEPT, first), (CROSSED, second), (FIXED, "float32"):
        scope |= {name: drawn(mx, name, shapes[name], dtype) for name in names & shapes.keys()}
    return scope | {
        "F": getattr(mx, first, None),
        "real": lambda *shape, seed="": drawn(mx, seed, shape, first) / 2,
        "draw": lambda *shape, seed="": drawn(mx, seed, shape, "float32") / 2,
    }
