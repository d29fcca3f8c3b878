"""Runs a case under each library, and compares what came of it."""

import ast
import dataclasses
import functools
import itertools
import re
import tempfile
import warnings

import numpy as np

from libraries import OURS, THEIRS, modules_of
from mlx_cases import helpers, inputs

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}
TOLERANCE = 3e-5


@dataclasses.dataclass
class Array:
    dtype: str
    values: np.ndarray


@dataclasses.dataclass
class Raised:
    error: Exception


def plain(value, mx):
    """The value with nothing of its library left in it."""
    if isinstance(value, mx.array):
        wide = value.astype(mx.float32) if value.dtype == mx.bfloat16 else value
        mx.eval(wide)
        return Array(str(value.dtype).split(".")[-1], np.array(wide))
    if isinstance(value, np.ndarray):
        return Array(f"NumPy's {value.dtype}", value.copy())
    if isinstance(value, dict):
        return {key: plain(item, mx) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(plain(item, mx) for item in value)
    if value is None or isinstance(value, int | float | complex | bytes):
        return value
    text = value if isinstance(value, str) else repr(value)
    return re.sub(r" at 0x\w+", "", text).replace(OURS, THEIRS)


@functools.cache
def compiled(source):
    """The code, which leaves its last expression in `result`, and the names that it uses."""
    tree = ast.parse(source)
    tree.body[-1] = ast.Assign([ast.Name("result", ast.Store())], tree.body[-1].value)
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return compile(ast.fix_missing_locations(tree), source, "exec"), names


def outcome(library, source, dtypes):
    code, names = compiled(source)
    modules = modules_of(library)
    mx = modules["mx"]
    scope = {**modules, **helpers.bound_to(modules, names), **inputs.made(mx, names, dtypes)}
    mx.random.seed(7)
    with warnings.catch_warnings(action="ignore"):
        try:
            if "folder" in names:
                with tempfile.TemporaryDirectory() as scope["folder"]:
                    exec(code, scope)
                    return plain(scope["result"], mx)
            exec(code, scope)
            return plain(scope["result"], mx)
        except Exception as error:
            return Raised(error)


def brief(value):
    if isinstance(value, Raised):
        return f"{type(value.error).__name__}({str(value.error)[:100]!r})"
    if isinstance(value, Array):
        return f"{value.dtype}{list(value.values.shape)}"
    return type(value).__name__ if isinstance(value, list | tuple | dict) else repr(value)[:200]


def array_mismatch(ours, theirs, tolerance):
    a, b = ours.values, theirs.values
    if ours.dtype != theirs.dtype:
        return f"dtype: {ours.dtype}, not {theirs.dtype}"
    if a.shape != b.shape:
        return f"shape: {a.shape}, not {b.shape}"
    if a.tobytes() == b.tobytes():
        return None
    tolerance = max(tolerance, TOLERANCES.get(ours.dtype, 0))
    same = np.isclose(a, b, tolerance, tolerance, True) if a.dtype.kind in "fc" else a == b
    return None if same.all() else f"values: {a[~same][:3]}, not {b[~same][:3]}"


def mismatch(ours, theirs, tolerance):
    """None, or a text that starts with the kind of the first difference."""

    def differing(kind):
        return f"{kind}: {brief(ours)}, not {brief(theirs)}"

    if isinstance(theirs, Raised):
        if not isinstance(ours, Raised):
            return differing("accepted")
        # A slip in a case would otherwise fail alike in both.
        if isinstance(theirs.error, NameError) or not isinstance(ours.error, type(theirs.error)):
            return differing("exception")
        return None
    if type(ours) is not type(theirs):
        return differing("refused" if isinstance(ours, Raised) else "type")
    if isinstance(ours, Array):
        return array_mismatch(ours, theirs, tolerance)
    if isinstance(ours, dict):
        if ours.keys() != theirs.keys():
            return f"keys: {list(ours)}, not {list(theirs)}"
        return mismatch([ours[key] for key in theirs], list(theirs.values()), tolerance)
    if isinstance(ours, list | tuple):
        if len(ours) != len(theirs):
            return f"length: {len(ours)}, not {len(theirs)}"
        found = (mismatch(a, b, tolerance) for a, b in zip(ours, theirs, strict=True))
        return next(filter(None, found), None)
    if isinstance(ours, float | complex) and np.isclose(ours, theirs, 1e-6, 0, True):
        return None
    return None if ours == theirs else differing("values")


def source_of(name, case):
    """A case is a program with a `$` in it, or else the arguments of a call."""
    if "$" not in case:
        return f"{name}({case})"
    return case.removesuffix("  # $").replace(".$", f".{name.split('.')[-1]}").replace("$", name)


def run(name, cases):
    """The differences, as differences.py describes them, and whether MLX ever succeeded."""
    differences, has_succeeded = [], False
    for case in cases:
        source = source_of(name, case)
        for dtypes in itertools.product(*inputs.dtype_choices(compiled(source)[1])):
            theirs, ours = outcome(THEIRS, source, dtypes), outcome(OURS, source, dtypes)
            if isinstance(theirs, Raised) and not isinstance(ours, Raised):
                # Now and then MLX raises the previous case's error here. Its own error repeats.
                theirs = outcome(THEIRS, source, dtypes)
            has_succeeded |= not isinstance(theirs, Raised)
            tolerance = max(TOLERANCES.get(dtype, TOLERANCE) for dtype in dtypes)
            if found := mismatch(ours, theirs, tolerance):
                differences.append(f"{name} {source} [{' '.join(dtypes).strip()}] {found}")
    return differences, has_succeeded
