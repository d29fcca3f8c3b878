"""Puts a package's own Metal kernel in the place of its fallback in plain ops."""

import builtins
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import mlx_like
import mlx_like.core as mx
from mlx_like._adapters.adapter import Arguments, Function, FunctionAdapter, view_of


def _with_metal(module: ModuleType) -> dict[str, Any]:
    """The names of a second copy of the module, to which alone Metal is available."""
    core = view_of(mx, metal=view_of(mx.metal, is_available=lambda: True))

    def import_(*arguments: Any) -> object:
        found = builtins.__import__(*arguments)
        return view_of(mlx_like, core=core) if found is mlx_like else found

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
class MetalAdapter(FunctionAdapter):
    kernel: str
    """The function of that module that launches the kernel."""
    prepare: Callable[..., Arguments | None]
    """Completes the arguments for the kernel, or gives None where it does not serve."""
    sample: Callable[[], Arguments]
    """Small arguments, on which the two are compared."""
    finish: Callable[..., tuple[mx.array, ...]] = lambda *outputs: outputs
    """Gives the kernel's outputs the fallback's shapes."""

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

    def _substitute(self, module: ModuleType, fallback: Function) -> Function:
        # Not on import, which must leave the GPU alone for a program that forks afterwards.
        checked_kernel = functools.cache(lambda: self._checked_kernel(module, fallback))

        def substitute(**arguments: Any) -> Any:
            ready = self.prepare(**arguments) if mx.default_device() == mx.gpu else None
            if ready is None or (kernel := checked_kernel()) is None:
                return None

            arrays = {name: value for name, value in ready.items() if _is_float(value)}

            def positional(function: Function) -> Function:
                return lambda *values: tuple(
                    function(**ready | dict(zip(arrays, values, strict=True)))
                )

            return _with_derivatives_of(positional(fallback), positional(kernel))(*arrays.values())

        return substitute


def _is_float(value: object) -> bool:
    return isinstance(value, mx.array) and mx.issubdtype(value.dtype, mx.floating)
