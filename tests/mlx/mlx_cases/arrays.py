"""The methods, operators and subscripts of `array`."""

OPERANDS = ["y, other", "y, 2", "y, 1.5", "X, X.T"]
OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"pow": "**", "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"},
    **{"matmul": "@", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
}
SUBSCRIPTS = (
    """
    1; -1; 1, 2; ::-1; 1:, ::2; 5:; -9:9; 2:0:-1, -1; ...; (); None; ..., None, 1; I[1:3] + 1
    :, I[:3]; [0, 1]; [[0], [1]], [1, 2]; 0, :, I[:3]; I[1:3], :, I[:2]; I[1:3], None, I[:2]
    ..., ROWS; I[:0]; mx.array(1); np.int64(1); np.array([1, 0]); []; True; MASK[:2, 0]; CUBE > 0
    0, 0, 0, 0; ..., ...; 1.5; V; 'a'; 1.5:; mx.array(1):; I[:2] * 0, I[:3]
""".strip()
    .replace("\n    ", "; ")
    .split("; ")
)


def operator_cases():
    for name, sign in OPERATORS.items():
        strangers = ["None", "'a'", "[1, 2, 3, 4]", "np.ones(4, 'f')", "np.float32(2)"]
        yield (
            f"mx.array: __{name}__",
            [f"a, b = {pair}; a {sign} b  # $" for pair in OPERANDS]
            + [f"X {sign} {b}  # $" for b in strangers],
        )
        if name not in ("eq", "ne", "lt", "le", "gt", "ge"):
            yield (
                f"mx.array: __i{name}__",
                [f"a, b = {pair}; c = a; a {sign}= b; c  # $" for pair in OPERANDS],
            )
        if name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
            yield f"mx.array: __r{name}__", [f"{a} {sign} y  # $" for a in ("3", "1.5", "None")]


TABLE = {
    **dict(operator_cases()),
    "mx.array: __div__ __rdiv__": ["y, 2", "X, Y"],
    """mx.array: abs conj cos exp log log10 log1p log2 reciprocal round rsqrt sin sqrt square all
    any argmax argmin cummax cummin cumprod cumsum logcumsumexp logsumexp max mean min prod std sum
    var diag diagonal flatten squeeze transpose tolist
    __abs__ __neg__ __pos__ __invert__ __bytes__""": [
        "strided",
        "EMPTY",
    ],
    "mx.array: all any argmax argmin logsumexp max mean min prod std sum var": [
        "CUBE, -1, True",
        "X, axis=0, stream=mx.cpu",
        "X, 2",
    ],
    "mx.array: cummax cummin cumprod cumsum logcumsumexp": ["X, -1, reverse=True, inclusive=False"],
    "mx.array: std var": ["X, ddof=1", "X, correction=1"],
    "mx.array: T mT dtype imag real itemsize nbytes ndim shape size": [
        "cube.$",
        "EMPTY.$",
        "POINT.$",
    ],
    "mx.array: astype view": ["I, T", "X, dtype=mx.int32"],
    "mx.array: diag diagonal round": ["X, 1"],
    "mx.array: flatten moveaxis swapaxes": ["CUBE, 1, -1"],
    "mx.array: reshape": ["X, 2, -1", "X, (6, 2)", "X, [12]", "X, 12", "X, 5", "X, 1.5"],
    "mx.array: transpose": ["CUBE, 1, 0, 2", "CUBE, (2, 0, 1)", "CUBE, [0, 1]"],
    "mx.array: split": ["X, 2, 1", "X, [1], axis=-1"],
    "mx.array: squeeze": ["X[None], 0"],
    "mx.array: item tolist __bool__ __int__ __float__ __complex__ __index__": [
        "point",
        "v[:1]",
        "X",
        "EMPTY",
    ],
    "mx.array: __len__": ["X", "EMPTY", "POINT"],
    "mx.array: __iter__": ["list($(x))", "list($(EMPTY))", "list($(POINT))"],
    "mx: ArrayIterator": ["isinstance(iter(X), $)"],
    "mx.array: __repr__": [
        "x",
        "point",
        "EMPTY",
        "CUBE",
        "ODD",
        "mx.arange(2000).reshape(40, 50)",
        "V * 1e9",
        "V / 1e7",
    ],
    "mx.array: __format__": ["point, ''", "POINT, '.2f'", "I[0], '03d'", "V, ''", "V, '.2f'"],
    "mx.array: __init__": ["mx.array(val=[1, 2], dtype=T)  # $"],
    "mx.array: __copy__ __deepcopy__": [
        "a, b = copy.copy(x), copy.deepcopy(x); a += 1; b[0] = 1; x, a, b  # $"
    ],
    "mx.array: __getstate__ __setstate__": [
        "pickle.loads(pickle.dumps([strided, empty, point]))  # $"
    ],
    "mx.array: __array__": [
        "np.array(strided)  # $",
        "np.asarray(X, 'f2')  # $",
        "X",
        "m = memoryview(x); m.format, m.shape  # $",
    ],
    "mx.array: __dlpack__": ["np.from_dlpack(strided)  # $"],
    "mx.array: __dlpack_device__": ["X"],
    "mx.array: __array_namespace__": [
        "$(X).sum(X, 0)",
        "$(X) is mx",
        "$(X, api_version='2024.12').pi",
    ],
    "mx.array: __getitem__": [f"CUBE[{s}]  # $" for s in SUBSCRIPTS]
    + ["strided[I, ::-1]  # $", "X.flatten()[abs(v)]  # $", "POINT[0]  # $", "POINT[None]  # $"],
    "mx.array: __setitem__": [
        *(f"CUBE[{s}] = {value}; CUBE  # $" for s in SUBSCRIPTS for value in ("7", "V")),
        *("x[1] = other; x  # $", "strided[I[:2]] = 2.5; strided  # $", "x[MASK] = v; x  # $"),
        *(
            "a = X[0]; X[0] = 1; a  # $",
            "X[0] = [1, 2, 3, 4]; X  # $",
            "X[0] = V[None, None]; X  # $",
        ),
    ],
    "mx.array: at": ["X.$[0].add(1), X"],
    "mx: ArrayAt": ["isinstance(X.at, $)", "X.at.add(1)  # $"],
    "mx.ArrayAt: add subtract multiply divide maximum minimum": [
        *("x.at[I].$(y[0])", "x.at[1:, ::2].$(2)", "X.at[0].$(y[0])", "I.at[0].$(1.5)"),
        *(
            "CUBE.at[:, I, I].$(V)",
            "X.at[I].$(X)",
            "X.at[None].$(V)",
            "derived(lambda a: a.at[I[:2]].$(V), X)",
        ),
    ],
    "mx: ArrayLike": ["mx.exp($(X))"],
}
