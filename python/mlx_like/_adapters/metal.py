"""Puts a package's own Metal kernel in the place of its fallback in plain ops."""

import builtins
import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import mlx_like
import mlx_like.core as mx

Function = Callable[..., Any]
Arguments = dict[str, Any]


def _view(module: ModuleType, **changes: object) -> SimpleNamespace:
    return SimpleNamespace(**{**vars(module), **changes})


def _with_metal(module: ModuleType) -> dict[str, Any]:
    """The names of a second copy of the module, to which alone Metal is available."""
    core = _view(mx, metal=_view(mx.metal, is_available=lambda: True))

    def import_(*arguments: Any) -> object:
        found = builtins.__import__(*arguments)
        return _view(mlx_like, core=core) if found is mlx_like else found

    loader: Any = module.__loader__
    names = {
        "__name__": module.__name__,
        "__package__": module.__package__,
        "__builtins__": {**vars(builtins), "__import__": import_},
    }
    exec(loader.get_code(module.__name__), names)
    return names


def _with_derivatives_of(fallback: Function, kernel: Function) -> Function:
    function = mx.custom_function(kernel)

    @function.vjp
    def _(primals: Sequence[mx.array], cotangents: Sequence[mx.array], outputs: object) -> Any:
        return mx.vjp(fallback, list(primals), list(cotangents))[1]

    @function.jvp
    def _(primals: Sequence[mx.array], tangents: Sequence[mx.array | None]) -> Any:
        pairs = zip(primals, tangents, strict=True)
        filled = [
            mx.zeros_like(primal) if tangent is None else tangent for primal, tangent in pairs
        ]
        return mx.jvp(fallback, list(primals), filled)[1]

    return function


@dataclass(frozen=True)
class MetalAdapter:
    function: str
    """The fallback, as a name in its module or in a class there."""
    kernel: str
    """The function of that module that launches the kernel."""
    parameters: tuple[str, ...]
    """Those that both take. The fallback may have `self`, and others whose default is None."""
    prepare: Callable[..., Arguments | None]
    """Takes those, and completes them for the kernel, or gives None where it does not serve."""
    sample: Callable[[], Arguments]
    """Small arguments, on which the two are compared."""
    finish: Callable[..., tuple[mx.array, ...]] = lambda *outputs: outputs
    """Gives the kernel's outputs the fallback's shapes."""

    def apply(self, module: ModuleType) -> None:
        *path, name = self.function.split(".")
        try:
            owner = functools.reduce(getattr, path, module)
            setattr(owner, name, self._replace(module, getattr(owner, name)))
        except (AttributeError, TypeError) as error:
            self._give_up(module, error)

    def _give_up(self, module: ModuleType, reason: Exception) -> None:
        warnings.warn(
            f"[compat] {module.__name__}.{self.function} keeps its slower form in plain ops. "
            f"Its adapter met this: {reason}",
            RuntimeWarning,
            stacklevel=2,
        )

    def _checked_kernel(self, module: ModuleType, fallback: Function) -> Function | None:
        def kernel(**arguments: Any) -> tuple[mx.array, ...]:
            return self.finish(*launch(**arguments))

        try:
            launch = _with_metal(module)[self.kernel]
            with mx.stream(mx.new_stream(mx.default_device())):
                sample = self.sample()
                for found, expected in zip(kernel(**sample), fallback(**sample), strict=True):
                    if found.shape != expected.shape or not mx.allclose(
                        found, expected, 1e-2, 1e-3
                    ):
                        raise ValueError(f"{self.kernel} gives other values.")
        except Exception as error:
            self._give_up(module, error)
            return None
        return kernel

    def _replace(self, module: ModuleType, original: Function) -> Function:
        signature = inspect.signature(original)
        receiver = {"self": None} if "self" in signature.parameters else {}
        signature.bind(**receiver, **dict.fromkeys(self.parameters))
        fallback = functools.partial(original, **receiver)
        # Not on import, which must leave the GPU alone for a program that forks afterwards.
        checked_kernel = functools.cache(lambda: self._checked_kernel(module, fallback))

        @functools.wraps(original)
        def adapted(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs).arguments | receiver
            shared = {name: given.pop(name, None) for name in self.parameters}
            is_known = all(value is None for value in given.values())
            ready = self.prepare(**shared) if is_known and mx.default_device() == mx.gpu else None
            if ready is None or (kernel := checked_kernel()) is None:
                return original(*args, **kwargs)

            arrays = {name: value for name, value in ready.items() if _is_float(value)}

            def positional(function: Function) -> Function:
                return lambda *values: tuple(
                    function(**ready | dict(zip(arrays, values, strict=True)))
                )

            return _with_derivatives_of(positional(fallback), positional(kernel))(*arrays.values())

        return adapted


def _is_float(value: object) -> bool:
    return isinstance(value, mx.array) and mx.issubdtype(value.dtype, mx.floating)
