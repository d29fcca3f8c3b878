"""Puts an op of `mx.fast` in the place of a package's recurrence in plain ops."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import mlx_like.core as mx
from mlx_like._adapters.adapter import Arguments, Function, FunctionAdapter, private_stream


def _agree(found: mx.array, expected: mx.array, mask: mx.array | None = None) -> bool:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if mask is not None:
        found = mx.where(mask[..., None, None], found, expected)
    return bool(mx.allclose(found, expected, rtol=1e-4, atol=1e-5))


@dataclass(frozen=True)
class RoutineAdapter(FunctionAdapter):
    run: Function
    """Takes the module and the parameters. Gives the output and the state, or else None."""
    samples: Callable[[], list[Arguments]]
    """Those with an argument that is not among the parameters are left out."""

    def _substitute(self, module: ModuleType, fallback: Function) -> Function:
        with mx.stream(private_stream()):
            for sample in self.samples():
                if sample.keys() <= set(self.parameters):
                    self._compare(module, fallback, sample)

        def substitute(**arguments: Any) -> Any:
            # The fallback may broadcast what the op refuses, and else has its own error.
            try:
                return self.run(module, **arguments)
            except ValueError:
                return None

        return substitute

    def _compare(self, module: ModuleType, fallback: Function, sample: Arguments) -> None:
        output, state = self.run(module, **sample)
        expected_output, expected_state = fallback(**sample)
        if not (
            _agree(output, expected_output, sample.get("mask")) and _agree(state, expected_state)
        ):
            raise ValueError("mx.fast gives other values.")
