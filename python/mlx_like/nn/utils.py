"""Transforms over a module's parameters, and gradients across a group."""

from collections.abc import Callable, Iterator
from functools import wraps
from itertools import accumulate
from typing import Any

import mlx_like.core as mx
from mlx_like._clipping import clip_by_norm
from mlx_like.core import array
from mlx_like.core.distributed import Group
from mlx_like.nn.layers._shared import floating_dtype
from mlx_like.nn.layers.base import Module
from mlx_like.typing import StreamOrDevice
from mlx_like.utils import tree_flatten, tree_map

__all__ = ["average_gradients", "checkpoint", "clip_grad_norm_sharded", "value_and_grad"]


def _over_parameters(
    transform: Callable[[Callable[..., Any]], Callable[..., Any]],
    module: Module,
    fn: Callable[..., Any],
) -> Callable[..., Any]:
    """The transform of `fn`, seen as a function of the module's trainable parameters."""

    def with_parameters(parameters: Any, /, *args: Any, **kwargs: Any) -> Any:
        module.update(parameters)
        return fn(*args, **kwargs)

    transformed = transform(with_parameters)

    # The attributes of a module that serves as `fn` do not belong on a function.
    @wraps(fn, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return transformed(module.trainable_parameters(), *args, **kwargs)

    return call


def value_and_grad(model: Module, fn: Callable[..., Any]) -> Callable[..., tuple[Any, Any]]:
    """A function that gives the result of `fn`, and its gradient for each trainable parameter.

    `fn` returns a scalar, alone or first in a tuple.
    """
    return _over_parameters(mx.value_and_grad, model, fn)


def checkpoint(module: Module, fn: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """`fn`, by default the module, whose gradient recomputes its values instead of keeping them."""
    return _over_parameters(mx.checkpoint, module, module if fn is None else fn)


def _batches(leaves: list[array], limit: int) -> Iterator[list[array]]:
    """Runs of arrays of one dtype, each ended once it has `limit` bytes."""
    batch: list[array] = []
    size = 0
    for leaf in leaves:
        if batch and (size >= limit or leaf.dtype != batch[0].dtype):
            yield batch
            batch, size = [], 0
        batch.append(leaf)
        size += leaf.nbytes
    if batch:
        yield batch


def average_gradients(
    gradients: Any,
    group: Group | None = None,
    all_reduce_size: int = 32 * 1024**2,
    communication_stream: StreamOrDevice = None,
) -> Any:
    """The mean of the members' trees. Small arrays travel together, in `all_reduce_size` bytes."""
    group = group or mx.distributed.init()
    if group.size() == 1:
        return gradients
    means: list[array] = []
    # The last layers' gradients are ready first, and travel while the others are computed.
    leaves = [leaf for _, leaf in reversed(tree_flatten(gradients))]
    for batch in _batches(leaves, all_reduce_size):
        joined = mx.concatenate([leaf.reshape(-1) for leaf in batch])
        # A sum of float16 may overflow, though the mean cannot.
        terms = joined.astype(mx.float32) if joined.dtype == mx.float16 else joined
        total = mx.distributed.all_sum(terms, group=group, stream=communication_stream)
        cuts = list(accumulate(leaf.size for leaf in batch[:-1]))
        means += mx.split((total / group.size()).astype(floating_dtype(joined)), cuts)
    return tree_map(lambda leaf: means.pop().reshape(leaf.shape), gradients)


def clip_grad_norm_sharded(
    gradients: Any, max_norm: float, group: Group | None = None
) -> tuple[Any, array]:
    """`optimizers.clip_grad_norm` for gradients of which each member has a different part."""
    return clip_by_norm(
        "clip_grad_norm_sharded",
        gradients,
        max_norm,
        lambda squares: mx.distributed.all_sum(squares, group=group),
    )
