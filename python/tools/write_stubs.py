"""Writes the stubs of `mlx_like.core` into the folder that is given.

The docstring of every bound function begins with its annotated signature. Type slots have no
docstrings of their own, so their signatures are here.
"""

import builtins
import enum
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType, WrapperDescriptorType, new_class
from typing import Any

from mlx_like import core

ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
BITWISE = ("and", "or", "xor", "lshift", "rshift")
BINARY = "(self, other: Operand, /) -> array"
SLOTS = {
    "array": {
        **{f"__{side}{name}__": BINARY for name in ARITHMETIC + BITWISE for side in ("", "r", "i")},
        **{f"__{name}__": BINARY for name in ("lt", "le", "gt", "ge")},
        **{f"__{name}__": "(self, /) -> array" for name in ("neg", "pos", "abs", "invert")},
        **{f"__{name}__": "(self, /) -> int" for name in ("int", "index", "len", "hash")},
        "__eq__": "(self, other: object, /) -> Any",
        "__ne__": "(self, other: object, /) -> Any",
        "__bool__": "(self, /) -> bool",
        "__float__": "(self, /) -> float",
        "__iter__": "(self, /) -> ArrayIterator",
        "__getitem__": "(self, index: Index, /) -> array",
        "__setitem__": "(self, index: Index, value: Nested, /) -> None",
        "__buffer__": "(self, flags: int, /) -> memoryview",
        "__release_buffer__": "(self, buffer: memoryview, /) -> None",
    },
    "custom_function": {
        "__init__": "(self, f: Callable[..., Any]) -> None",
        "__call__": "(self, *args: Any, **kwargs: Any) -> Any",
    },
    "ArrayIterator": {
        "__iter__": "(self, /) -> ArrayIterator",
        "__next__": "(self, /) -> array",
    },
}
# Functions that have a second meaning.
OVERLOADS = {"trace": "(path: str | os.PathLike[str], /) -> TraceContext"}
IMPORTS = {
    "collections.abc": ["Callable", "Coroutine", "Sequence"],
    "typing": ["Any", "final", "overload"],
    "mlx_like.typing": ["File", "Index", "Nested", "Operand", "P", "R", "StreamOrDevice"],
}


def indented(text: str) -> str:
    return textwrap.indent(text, "    ")


def quoted(doc: str) -> str:
    return f'"""{doc}\n"""' if "\n" in doc else f'"""{doc}"""'


def function(signature: str, doc: str = "") -> str:
    signature = signature.replace("mlx_like.core.", "")
    return f"def {signature}:\n{indented(quoted(doc))}" if doc else f"def {signature}: ..."


def documented(value: Any) -> str:
    signature, _, doc = value.__doc__.partition("\n\n")
    return function(signature, doc)


def members(cls: type) -> Iterator[str]:
    if issubclass(cls, enum.Enum):
        yield "\n".join(f"{member.name} = {member.value}" for member in cls)
        return
    for name, value in vars(cls).items():
        if isinstance(value, property):
            signature, *_ = getattr(value.fget, "__nb_signature__")[0]  # noqa: B009
            result = signature.rpartition(" -> ")[2]
            yield "@property\n" + function(f"{name}(self) -> {result}", value.__doc__ or "")
        elif inspect.isgetsetdescriptor(value) and name not in ("__dict__", "__weakref__"):
            result, _, doc = (value.__doc__ or "").partition(": ")
            yield "@property\n" + function(f"{name}(self) -> {result}", doc)
        elif isinstance(value, WrapperDescriptorType):
            if signature := SLOTS.get(cls.__name__, {}).get(name):
                yield function(name + signature)
        elif inspect.ismethoddescriptor(value) and name not in ("__repr__", "__reduce__"):
            yield documented(value)


def is_final(cls: type) -> bool:
    try:
        new_class("Subclass", (cls,))
    except TypeError:
        return True
    return False


def class_stub(name: str, cls: type) -> str:
    if issubclass(cls, enum.Enum):
        header = f"class {name}(enum.Enum):"
    elif issubclass(cls, Exception):
        header = f"class {name}({', '.join(base.__name__ for base in cls.__bases__)}):"
    else:
        header = f"@final\nclass {name}:" if is_final(cls) else f"class {name}:"
    return header + "\n" + indented("\n\n".join([quoted(cls.__doc__ or ""), *members(cls)]))


def definitions(module: ModuleType) -> Iterator[str]:
    for name, value in vars(module).items():
        if isinstance(value, ModuleType):
            yield f"from . import {name} as {name}"
        elif isinstance(value, type):
            if not name.startswith("_"):
                yield class_stub(name, value)
        elif module is core and name in OVERLOADS:
            yield "@overload\n" + function(name + OVERLOADS[name])
            yield "@overload\n" + documented(value)
        elif callable(value):
            yield documented(value) if value.__name__ == name else f"{name} = {value.__name__}"
        elif name == "__version__" or not name.startswith("_"):
            yield f"{name}: {'None' if value is None else type(value).__name__}"


def module_stub(module: ModuleType) -> str:
    body = "\n\n".join(definitions(module))
    used = set(re.findall(r"\w+", re.sub(r'""".*?"""', "", body, flags=re.DOTALL)))
    imports = dict(IMPORTS)
    if module is not core:
        imports["mlx_like.core"] = [n for n in vars(core) if not hasattr(builtins, n)]
    lines = [f"import {name}" for name in ("enum", "os") if name in used]
    for source, names in imports.items():
        if needed := sorted(used.intersection(names).difference(vars(module))):
            lines.append(f"from {source} import {', '.join(needed)}")
    return "\n\n".join([quoted(module.__doc__ or ""), "\n".join(lines), body]) + "\n"


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    (folder / "__init__.pyi").write_text(module_stub(core), encoding="utf-8")
    for name, submodule in inspect.getmembers(core, inspect.ismodule):
        (folder / f"{name}.pyi").write_text(module_stub(submodule), encoding="utf-8")


if __name__ == "__main__":
    main()
