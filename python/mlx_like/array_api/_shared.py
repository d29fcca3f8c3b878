import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.typing import P, R

Axes: TypeAlias = int | Sequence[int] | None
Shape: TypeAlias = int | Sequence[int]
Place: TypeAlias = mx.Device | mx.DeviceType | None

INDEX = mx.int64


def extends(original: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Passes the calls that do not fit the decorated function's signature to the original."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)

        @functools.cache
        def choose(count: int, keywords: frozenset[str]) -> Callable[P, R]:
            try:
                signature.bind(*range(count), **dict.fromkeys(keywords))
            except TypeError:
                return original
            return function

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            return choose(len(args), frozenset(kwargs))(*args, **kwargs)

        return call

    return decorate


def placed(x: array, device: Place) -> array:
    return x if device is None else x.to_device(device)


def is_inexact(dtype: mx.Dtype) -> bool:
    return mx.issubdtype(dtype, mx.inexact)
