"""The key in `mx.random.state`, through which the state can be written."""

import functools
from collections.abc import Callable
from typing import Any

import mlx_like.core as mx


def set_state(key: mx.array) -> None:
    """Makes this key the calling thread's state."""
    if not isinstance(key, mx.array) or key.dtype != mx.uint32 or key.shape != (2,):
        raise ValueError(f"[state] A key is a uint32 array of shape (2,), but this is {key!r}.")
    high, low = map(int, key)
    mx.random.seed(high << 32 | low)


class Key(mx.array):
    """The state as it was read. Changing it in place makes its new value the state."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return mx.array, (self.tolist(), self.dtype)


def _setting_state(change: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(change)
    def method(self: Key, *operands: Any) -> Any:
        result = change(self, *operands)
        set_state(self)
        return result

    return method


_CHANGES = "setitem iadd isub imul ifloordiv imod ipow iand ior ixor ilshift irshift"
for _name in _CHANGES.split():
    setattr(Key, f"__{_name}__", _setting_state(getattr(mx.array, f"__{_name}__")))
