"""Recurrent layers. An input is (..., length, features), and a result has every step's state."""

from collections.abc import Callable

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.nn.layers._shared import initial_weight
from mlx_like.nn.layers.activations import tanh
from mlx_like.nn.layers.base import Module


def _projected_steps(x: array, weight: array, bias: array | None) -> list[array]:
    """What each step takes from the input, for which one product is enough."""
    projected = x @ weight.T if bias is None else mx.addmm(bias, x, weight.T)
    return list(mx.unstack(projected, axis=-2))


class RNN(Module):
    """h = nonlinearity(x @ Wxh.T + h @ Whh.T + bias), by default with tanh."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Callable[[array], array] | None = None,
    ) -> None:
        super().__init__()
        self.nonlinearity = tanh if nonlinearity is None else nonlinearity
        if not callable(self.nonlinearity):
            raise ValueError(f"[RNN] `nonlinearity` must be callable, not {nonlinearity!r}.")
        self.hidden_size = hidden_size
        self.Wxh = initial_weight(hidden_size, hidden_size, input_size)
        self.Whh = initial_weight(hidden_size, hidden_size, hidden_size)
        self.bias = initial_weight(hidden_size, hidden_size) if bias else None

    def _extra_repr(self) -> str:
        return (
            f"input_dims={self.Wxh.shape[1]}, hidden_size={self.hidden_size}, "
            f"nonlinearity={self.nonlinearity}, bias={self.bias is not None}"
        )

    def __call__(self, x: array, hidden: array | None = None) -> array:
        recurrent, states = self.Whh.T, []
        for step in _projected_steps(x, self.Wxh, self.bias):
            hidden = self.nonlinearity(step if hidden is None else step + hidden @ recurrent)
            states.append(hidden)
        return mx.stack(states, axis=-2)


class GRU(Module):
    """A gated recurrent unit. The rows of a weight are its reset, update and candidate parts."""

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.Wx = initial_weight(hidden_size, 3 * hidden_size, input_size)
        self.Wh = initial_weight(hidden_size, 3 * hidden_size, hidden_size)
        self.b = initial_weight(hidden_size, 3 * hidden_size) if bias else None
        self.bhn = initial_weight(hidden_size, hidden_size) if bias else None

    def _extra_repr(self) -> str:
        return (
            f"input_dims={self.Wx.shape[1]}, hidden_size={self.hidden_size}, "
            f"bias={self.b is not None}"
        )

    def __call__(self, x: array, hidden: array | None = None) -> array:
        steps = _projected_steps(x, self.Wx, self.b)
        if hidden is None:
            hidden = mx.zeros((*x.shape[:-2], self.hidden_size), mx.result_type(x, self.Wx))
        recurrent, states = self.Wh.T, []
        for step in steps:
            reset, update, candidate = mx.split(step, 3, -1)
            to_reset, to_update, to_candidate = mx.split(hidden @ recurrent, 3, -1)
            if self.bhn is not None:
                to_candidate = to_candidate + self.bhn
            candidate = mx.tanh(candidate + mx.sigmoid(reset + to_reset) * to_candidate)
            kept = mx.sigmoid(update + to_update)
            hidden = (1 - kept) * candidate + kept * hidden
            states.append(hidden)
        return mx.stack(states, axis=-2)


class LSTM(Module):
    """Long short-term memory, which returns (hidden states, cell states).

    The rows of a weight are its input, forget, candidate and output parts.
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.Wx = initial_weight(hidden_size, 4 * hidden_size, input_size)
        self.Wh = initial_weight(hidden_size, 4 * hidden_size, hidden_size)
        self.bias = initial_weight(hidden_size, 4 * hidden_size) if bias else None

    def _extra_repr(self) -> str:
        return (
            f"input_dims={self.Wx.shape[1]}, hidden_size={self.hidden_size}, "
            f"bias={self.bias is not None}"
        )

    def __call__(
        self, x: array, hidden: array | None = None, cell: array | None = None
    ) -> tuple[array, array]:
        recurrent, states, cells = self.Wh.T, [], []
        for step in _projected_steps(x, self.Wx, self.bias):
            gates = step if hidden is None else step + hidden @ recurrent
            admit, forget, candidate, output = mx.split(gates, 4, -1)
            written = mx.sigmoid(admit) * mx.tanh(candidate)
            cell = written if cell is None else mx.sigmoid(forget) * cell + written
            hidden = mx.sigmoid(output) * mx.tanh(cell)
            states.append(hidden)
            cells.append(cell)
        return mx.stack(states, axis=-2), mx.stack(cells, axis=-2)
