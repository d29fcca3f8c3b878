"""Formulas of several ops compute in float32 or wider, and round to a half type only once."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import mlx_like.core as mx
from mlx_like.core import array

P = ParamSpec("P")

_HALVES = frozenset({mx.float16, mx.bfloat16})


def widened(x: Any) -> Any:
    """An array of a half type as float32, and anything else as it is."""
    return x.astype(mx.float32) if isinstance(x, array) and x.dtype in _HALVES else x


def rounded_once(formula: Callable[P, array]) -> Callable[P, array]:
    """The formula on widened arguments, rounded to the dtype that they have in common."""

    @functools.wraps(formula)
    def call(*args: P.args, **kwargs: P.kwargs) -> array:
        wide: Callable[..., array] = formula
        # A model's activations come this way, for every layer of every token.
        if len(args) == 1 and not kwargs and isinstance(only := args[0], array):
            dtype = only.dtype
            return wide(only.astype(mx.float32)).astype(dtype) if dtype in _HALVES else wide(only)
        dtypes = {x.dtype for x in (*args, *kwargs.values()) if isinstance(x, array)}
        if _HALVES.isdisjoint(dtypes):
            return formula(*args, **kwargs)
        result = wide(*map(widened, args), **{name: widened(x) for name, x in kwargs.items()})
        return result.astype(functools.reduce(mx.result_type, dtypes))

    return call
