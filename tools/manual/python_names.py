"""The public names of the Python package, with their signatures and descriptions."""

import enum
import importlib
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import ModuleType, WrapperDescriptorType
from typing import Any, Literal

import mlx_like.core as mx

MODULES = (
    "mlx_like.core",
    *(module.__name__ for _, module in inspect.getmembers(mx, inspect.ismodule)),
    "mlx_like.nn",
    "mlx_like.nn.init",
    "mlx_like.nn.losses",
    "mlx_like.nn.utils",
    "mlx_like.nn.layers.distributed",
    "mlx_like.optimizers",
    "mlx_like.utils",
    "mlx_like.compat",
    "mlx_like.array_api",
    "mlx_like.array_api.fft",
    "mlx_like.array_api.linalg",
)
_QUALIFIER = re.compile(r"\b(?:mlx_like(?:\.[a-z_]+)+|collections\.abc|typing)\.(?=\w)")
_ADDRESS = re.compile(r"<(?:function |class ')?([\w.]+)[^>]*>")
_SELF = re.compile(r"(?<=\()(?:self|cls)(?:, /)?(?:, )?")


@dataclass
class Name:
    # As Sphinx's Python domain calls them.
    kind: Literal["class", "exception", "function", "method", "property", "data"]
    name: str
    signature: str = ""
    description: str = ""
    members: list["Name"] = field(default_factory=list)
    # The module that defines it.
    origin: str = ""


def _split_docstring(value: Any) -> tuple[str, str]:
    """That of a function bound in C++ starts with its annotated signature."""
    text = inspect.getdoc(value) or ""
    if bound := re.fullmatch(r"\w*(\(.*?\) -> [^\n]*)\n*(.*)", text, flags=re.DOTALL):
        return bound[1], bound[2]
    return "", text


def _callable(kind: Literal["function", "method"], name: str, value: Any) -> Name:
    signature, description = _split_docstring(value)
    signature = _ADDRESS.sub(r"\1", signature or str(inspect.signature(value)))
    signature = _SELF.sub("", _QUALIFIER.sub("", signature))
    return Name(kind, name, signature, description, origin=getattr(value, "__module__", ""))


def _member(cls: type, name: str) -> Name | None:
    value = getattr(cls, name)
    if inspect.isgetsetdescriptor(value):
        _, _, description = (value.__doc__ or "").partition(": ")
        return Name("property", name, description=description)
    if isinstance(value, property):
        return Name("property", name, description=_split_docstring(value)[1])
    if not callable(value) or isinstance(value, WrapperDescriptorType):
        return None
    method = _callable("method", name, value)
    if name.startswith("__") and not value.__doc__:
        method.description = ""  # What it inherits is Python's own.
    return method


def _class(name: str, cls: type) -> Name:
    description = inspect.cleandoc(cls.__doc__ or "")
    if issubclass(cls, BaseException):
        return Name("exception", name, description=description, origin=cls.__module__)
    found = Name("class", name, description=description, origin=cls.__module__)
    if issubclass(cls, enum.Enum):
        return found
    if issubclass(cls, tuple):
        found.signature = f"({', '.join(inspect.signature(cls).parameters)})"
        return found
    if constructor := _member(cls, "__init__"):
        found.signature = constructor.signature.removesuffix(" -> None")
        found.description = f"{description}\n\n{constructor.description}".strip()
    # What a private base gives has no other place.
    owners = [cls, *(base for base in cls.__mro__ if base.__name__.startswith("_"))]
    names = {key for owner in owners for key in vars(owner) if not key.startswith("_")}
    if any("__call__" in vars(owner) for owner in owners):
        names.add("__call__")
    found.members = [member for key in sorted(names) if (member := _member(cls, key))]
    return found


def _is_offered(module: ModuleType, name: str) -> bool:
    """As opposed to what a module without `__all__` merely imports."""
    value = getattr(module, name)
    if name.startswith("_") or inspect.ismodule(value):
        return False
    if module.__name__.startswith("mlx_like.core"):
        return True
    origin: str = getattr(value, "__module__", None) or ""
    if origin.endswith("._shared") or not callable(value):
        return False
    if module.__name__.startswith("mlx_like.array_api"):
        return origin.startswith("mlx_like.array_api")
    return origin.startswith(module.__name__)


def public_names(module_name: str) -> Iterator[Name]:
    module = importlib.import_module(module_name)
    offered = getattr(module, "__all__", [key for key in vars(module) if _is_offered(module, key)])
    for name in sorted(offered, key=str.lower):
        value = getattr(module, name)
        if inspect.isclass(value):
            yield _class(name, value)
        elif callable(value):
            yield _callable("function", name, value)
        else:
            yield Name("data", name)
