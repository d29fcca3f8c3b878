"""Optimizers and schedules: `import mlx_like.optimizers as optim`."""

from mlx_like.optimizers.base import MultiOptimizer, Optimizer
from mlx_like.optimizers.optimizers import (
    SGD,
    AdaDelta,
    Adafactor,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Lion,
    Muon,
    RMSprop,
    clip_grad_norm,
)
from mlx_like.optimizers.schedulers import (
    cosine_decay,
    exponential_decay,
    join_schedules,
    linear_schedule,
    step_decay,
)

# Programs take these from MLX's module, which happens to import them.
from mlx_like.utils import tree_flatten, tree_map, tree_merge, tree_reduce, tree_unflatten  # noqa: F401

__all__ = [
    "SGD",
    "AdaDelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lion",
    "MultiOptimizer",
    "Muon",
    "Optimizer",
    "RMSprop",
    "clip_grad_norm",
    "cosine_decay",
    "exponential_decay",
    "join_schedules",
    "linear_schedule",
    "step_decay",
]
