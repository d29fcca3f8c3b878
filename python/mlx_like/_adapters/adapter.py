"""What every adapter does: it finds a function or a class, checks it, and stands in for it."""

import abc
import functools
import inspect
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import mlx_like.core as mx

Function = Callable[..., Any]
Arguments = dict[str, Any]


def waves(**shapes: tuple[int, ...]) -> Arguments:
    """Values from -0.3 to 0.3, which leave the random state alone."""
    return {
        name: 0.3 * mx.sin(mx.arange(math.prod(shape)) * (index + 1.5)).reshape(shape)
        for index, (name, shape) in enumerate(shapes.items())
    }


def view_of(owner: object, **changes: object) -> SimpleNamespace:
    return SimpleNamespace(**{**vars(owner), **changes})


@functools.cache
def private_stream() -> mx.Stream:
    return mx.new_stream(mx.cpu)


@dataclass(frozen=True)
class Adapter(abc.ABC):
    function: str
    """As a name in its module, or in a class there."""

    def apply(self, module: ModuleType) -> None:
        *path, name = self.function.split(".")
        try:
            owner = functools.reduce(getattr, path, module)
            setattr(owner, name, self._replace(module, getattr(owner, name)))
        except Exception as error:
            self._give_up(module, error)

    @abc.abstractmethod
    def _replace(self, module: ModuleType, original: Any) -> Any:
        """Raises on any doubt."""

    def _give_up(self, module: ModuleType, reason: Exception) -> None:
        warnings.warn(
            f"[compat] {module.__name__}.{self.function} keeps its slower form. "
            f"Its adapter met this: {reason}",
            RuntimeWarning,
            stacklevel=2,
        )


@dataclass(frozen=True)
class FunctionAdapter(Adapter):
    parameters: tuple[str, ...]
    """Those that it knows. The function may have `self`, and others that a call leaves alone."""

    @abc.abstractmethod
    def _substitute(self, module: ModuleType, fallback: Function) -> Function:
        """Both functions take the known parameters. The new one gives None for a call it leaves."""

    def _replace(self, module: ModuleType, original: Function) -> Function:
        signature = inspect.signature(original)
        receiver = {"self": None} if "self" in signature.parameters else {}
        signature.bind(**receiver, **dict.fromkeys(self.parameters))
        defaults = {name: each.default for name, each in signature.parameters.items()}
        substitute = self._substitute(module, functools.partial(original, **receiver))
        known_defaults = {name: defaults[name] for name in self.parameters}

        # Binding takes longer than the substitute, so it is done once for each form of a call.
        @functools.cache
        def places_of(count: int, keywords: tuple[str, ...]) -> dict[str, Any]:
            places = {name: count + place for place, name in enumerate(keywords)}
            return signature.bind(*range(count), **places).arguments

        @functools.wraps(original)
        def adapted(*args: Any, **kwargs: Any) -> Any:
            values, known = (*args, *kwargs.values()), known_defaults.copy()
            for name, place in places_of(len(args), tuple(kwargs)).items():
                if name in known:
                    known[name] = values[place]
                elif name != "self" and not (
                    type(place) is int and values[place] is defaults[name]
                ):
                    return original(*args, **kwargs)
            results = substitute(**known)
            return original(*args, **kwargs) if results is None else results

        return adapted
