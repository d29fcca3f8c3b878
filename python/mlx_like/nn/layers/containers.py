"""Layers made of other layers."""

from collections.abc import Callable
from typing import Any

from mlx_like.nn.layers.base import Module


class Sequential(Module):
    """Passes its input through each module or function in turn."""

    def __init__(self, *modules: Callable[..., Any]) -> None:
        super().__init__()
        self.layers = list(modules)

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x
