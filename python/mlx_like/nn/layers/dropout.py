"""Layers that zero parts of their input at random while training, and scale up the rest."""

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.nn.layers.base import Module


class _Dropout(Module):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p < 1:
            raise ValueError(f"[{type(self).__name__}] `p` is {p}, but must be in [0, 1).")
        self._p_1 = 1 - p

    def _extra_repr(self) -> str:
        return f"p={1 - self._p_1}"

    def _dropped(self, x: array, mask_shape: tuple[int, ...]) -> array:
        if self._p_1 == 1 or not self._training:
            return x
        return (mx.random.bernoulli(self._p_1, mask_shape) * x) * (1 / self._p_1)

    def _channels_dropped(self, x: array, rank: int) -> array:
        if x.ndim not in (rank + 1, rank + 2):
            raise ValueError(
                f"[{type(self).__name__}] The input has shape {x.shape}, but needs {rank + 1} "
                f"axes, or {rank + 2} with a batch."
            )
        return self._dropped(x, (*x.shape[: -rank - 1], *(1,) * rank, x.shape[-1]))


class Dropout(_Dropout):
    """Zeroes each element with probability `p`."""

    def __call__(self, x: array) -> array:
        return self._dropped(x, x._frozen_shape())


class Dropout2d(_Dropout):
    """Zeroes each channel of ([batch,] height, width, channels) with probability `p`."""

    def __call__(self, x: array) -> array:
        return self._channels_dropped(x, 2)


class Dropout3d(_Dropout):
    """Zeroes each channel of ([batch,] depth, height, width, channels) with probability `p`."""

    def __call__(self, x: array) -> array:
        return self._channels_dropped(x, 3)
