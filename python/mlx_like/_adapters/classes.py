"""Puts a subclass with some methods of ours in the place of a package's class."""

import abc
import inspect
from dataclasses import dataclass
from types import CodeType, ModuleType
from typing import Any

import mlx_like.core as mx
from mlx_like._adapters.adapter import Adapter, Function, private_stream


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def check_names(known: str, *functions: Function) -> None:
    for function in functions:
        if unknown := _names_in(function.__code__) - set(known.split()):
            raise ValueError(f"{function.__name__} also uses {', '.join(sorted(unknown))}.")


@dataclass(frozen=True)
class ClassAdapter(Adapter):
    mixin: type[Any]

    @abc.abstractmethod
    def _members(self, module: Any, original: type[Any]) -> dict[str, Any]:
        """What the mixin needs of the package. Raises on any doubt."""

    @abc.abstractmethod
    def _rehearse(self, module: Any, cls: type[Any]) -> list[float]:
        """The results of a small case, on which the two classes must agree."""

    def _replace(self, module: ModuleType, original: type[Any]) -> type[Any]:
        for name, ours in inspect.getmembers(self.mixin, inspect.isfunction):
            theirs = inspect.signature(getattr(original, name, ours))
            if name != "__init__" and [*inspect.signature(ours).parameters] != [*theirs.parameters]:
                raise ValueError(f"{name} takes {theirs}.")
        members = {"__module__": module.__name__, "__wrapped__": original}
        members |= self._members(module, original)
        adapted = type(original.__name__, (self.mixin, original), members)
        with mx.stream(private_stream()):
            found, expected = (self._results(module, cls) for cls in (adapted, original))
            if found.shape != expected.shape or not mx.allclose(found, expected, atol=1e-4):
                raise ValueError("A small case gets other results.")
        return adapted

    def _results(self, module: ModuleType, cls: type[Any]) -> mx.array:
        state = mx.random.state[0]
        try:
            mx.random.seed(0)
            return mx.array(self._rehearse(module, cls))
        finally:
            mx.random.state[0] = state
