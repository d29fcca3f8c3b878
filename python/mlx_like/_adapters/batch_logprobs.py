"""Each request's log-probabilities. A server reads the drawn token's, so those travel together."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import mlx_like.core as mx


class _Draw:
    """The tokens of one step, each with its log-probability."""

    def __init__(self, logprobs: mx.array, tokens: mx.array) -> None:
        self._tokens = mx.array(tokens)
        self._values = mx.take_along_axis(logprobs, tokens[:, None], axis=1)[:, 0]
        self._pairs: list[tuple[int, float]] = []
        mx.async_eval(self._tokens, self._values)

    def pairs(self) -> list[tuple[int, float]]:
        if not self._pairs:
            self._pairs = list(zip(self._tokens.tolist(), self._values.tolist(), strict=True))
        return self._pairs


class _Logprobs(mx.array):
    _draw: _Draw | None = None
    _row = 0

    def __getitem__(self, index: Any) -> mx.array:
        # Once it is computed, another framework may share its memory and write to it.
        if type(index) is int and self._draw and not self.is_ready():
            token, value = self._draw.pairs()[self._row]
            if index == token:
                return mx.array(value, self.dtype)
        return super().__getitem__(index)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """It is loaded as a plain array."""
        return copy.copy, (mx.array(self),)


def _forgetting_draw(change: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(change)
    def method(self: _Logprobs, *operands: Any) -> Any:
        self._draw = None
        return change(self, *operands)

    return method


_CHANGES = "setitem setstate iadd isub imul imatmul itruediv ifloordiv imod ipow"
for _name in _CHANGES.split():
    setattr(_Logprobs, f"__{_name}__", _forgetting_draw(getattr(mx.array, f"__{_name}__")))


def rows_of(logprobs: mx.array, tokens: mx.array) -> list[mx.array]:
    """Also queues the tokens, which were drawn from these rows."""
    draw, rows = _Draw(logprobs, tokens), [_Logprobs(row) for row in logprobs]
    for place, row in enumerate(rows):
        row._draw, row._row = draw, place
    return [*rows]


def fetch_drawn(rows: Sequence[mx.array]) -> None:
    """Waits until the host has the log-probabilities of the rows' tokens."""
    for row in rows:
        if isinstance(row, _Logprobs) and row._draw:
            row._draw.pairs()
