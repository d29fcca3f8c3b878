"""Layers, losses and initialisers: `import mlx_like.nn as nn`."""

from mlx_like.nn import init as init
from mlx_like.nn import layers as layers
from mlx_like.nn import losses as losses
from mlx_like.nn import utils as utils
from mlx_like.nn.layers import *  # noqa: F403
from mlx_like.nn.utils import average_gradients as average_gradients
from mlx_like.nn.utils import value_and_grad as value_and_grad
