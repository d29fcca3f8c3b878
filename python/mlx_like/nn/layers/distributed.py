"""Layers whose parameters are divided among the members of a group."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, Self

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.core.distributed import Group
from mlx_like.nn.layers._shared import initial_weight
from mlx_like.nn.layers.base import Module
from mlx_like.nn.layers.quantized import QuantizedLinear, _Quantized
from mlx_like.utils import tree_flatten, tree_map_with_path, tree_unflatten

# The parts of a fused weight, each divided by itself: their number, or the places between them as
# positions or as fractions of the axis.
Segments = int | Sequence[int] | Sequence[float]
# Says of (path, parameter) along which axis to divide it, perhaps with its segments, or None.
Sharding = Callable[[str, array], int | tuple[int, Segments] | None]


def _unchanged(x: array) -> array:
    return x


@lru_cache
def sum_gradients(group: Group) -> Callable[[array], array]:
    """An identity function whose gradient is summed over the group."""
    if group.size() == 1:
        return _unchanged
    identity = mx.custom_function(_unchanged)
    identity.vjp(lambda x, cotangent, output: mx.distributed.all_sum(cotangent, group=group))
    return identity


def _share(op: str, extent: int, group: Group) -> int:
    if extent % group.size() != 0:
        raise ValueError(
            f"[{op}] An axis of {extent} does not divide among {group.size()} members."
        )
    return extent // group.size()


def _own_part(x: array, axis: int, segments: Segments, group: Group) -> array:
    cuts: int | list[int]
    if isinstance(segments, int):
        cuts = segments
    else:
        cuts = [int(cut * x.shape[axis]) if isinstance(cut, float) else cut for cut in segments]
    parts = [mx.split(part, group.size(), axis)[group.rank()] for part in mx.split(x, cuts, axis)]
    # A view would keep the other members' parts in memory.
    return mx.contiguous(mx.concatenate(parts, axis))


def _named_sharding(name: str, segments: Segments) -> Sharding:
    def by_output(path: str, x: array) -> tuple[int, Segments]:
        return -1 if path.endswith("bias") else max(x.ndim - 2, 0), segments

    def by_input(path: str, x: array) -> tuple[int, Segments] | None:
        return None if path.endswith("bias") else (-1, segments)

    if name not in ("all-to-sharded", "sharded-to-all"):
        raise ValueError(
            f"[shard] The sharding is {name!r}, but must be 'all-to-sharded' or 'sharded-to-all'."
        )
    return by_output if name == "all-to-sharded" else by_input


def _sharded_parameters(module: Module, sharding: Sharding, group: Group) -> Any:
    def own_part(path: str, x: array) -> array:
        choice = sharding(path, x)
        if choice is None:
            return x
        axis, segments = (choice, 1) if isinstance(choice, int) else choice
        return _own_part(x, axis, segments, group)

    return tree_map_with_path(own_part, module.parameters())


def shard_inplace(
    module: Module, sharding: str | Sharding, *, segments: Segments = 1, group: Group | None = None
) -> None:
    """Keeps only this member's part of each parameter. The module must communicate by itself.

    "all-to-sharded" divides the outputs of its weights, and "sharded-to-all" the inputs.
    """
    if isinstance(sharding, str):
        sharding = _named_sharding(sharding, segments)
    module.update(_sharded_parameters(module, sharding, group or mx.distributed.init()))


def shard_linear(
    module: Module, sharding: str, *, segments: Segments = 1, group: Group | None = None
) -> Module:
    """This member's part of a `Linear` or `QuantizedLinear`, as a layer that communicates."""
    _named_sharding(sharding, segments)
    by_output = sharding == "all-to-sharded"
    if isinstance(module, QuantizedLinear):
        quantized = QuantizedAllToShardedLinear if by_output else QuantizedShardedToAllLinear
        return quantized.from_quantized_linear(module, segments=segments, group=group)
    dense = AllToShardedLinear if by_output else ShardedToAllLinear
    return dense.from_linear(module, segments=segments, group=group)


class _Sharded(Module):
    """What the four linear layers share. Each gives `_by_output` and `_product`."""

    _by_output: bool
    group: Group

    def _own_shape(self, input_dims: int, output_dims: int) -> tuple[int, int]:
        if self._by_output:
            return _share(type(self).__name__, output_dims, self.group), input_dims
        return output_dims, _share(type(self).__name__, input_dims, self.group)

    def _whole_repr(self, outputs: int, inputs: int) -> str:
        if self._by_output:
            outputs *= self.group.size()
        else:
            inputs *= self.group.size()
        return f"input_dims={inputs}, output_dims={outputs}, bias={'bias' in self}"

    def _take_part_of(self, whole: Module, segments: Segments) -> Self:
        name = "all-to-sharded" if self._by_output else "sharded-to-all"
        return self.update(_sharded_parameters(whole, _named_sharding(name, segments), self.group))

    def __call__(self, x: array) -> array:
        y: array
        if self._by_output:
            y = self._product(sum_gradients(self.group)(x))
        else:
            y = mx.distributed.all_sum(self._product(x), group=self.group)
        return y + self["bias"] if "bias" in self else y


class _ShardedLinear(_Sharded):
    def __init__(
        self, input_dims: int, output_dims: int, bias: bool = True, group: Group | None = None
    ) -> None:
        super().__init__()
        self.group = group or mx.distributed.init()
        outputs, inputs = self._own_shape(input_dims, output_dims)
        self.weight = initial_weight(input_dims, outputs, inputs)
        if bias:
            # A bias that every member has must start the same on each, whatever their seeds.
            self.bias = (
                initial_weight(input_dims, outputs) if self._by_output else mx.zeros(outputs)
            )

    def _extra_repr(self) -> str:
        return self._whole_repr(*self.weight.shape)

    def _product(self, x: array) -> array:
        return x @ self.weight.T

    @classmethod
    def from_linear(
        cls, linear_layer: Module, *, segments: Segments = 1, group: Group | None = None
    ) -> Self:
        """This member's part of the layer."""
        output_dims, input_dims = linear_layer.weight.shape
        layer = cls(input_dims, output_dims, "bias" in linear_layer, group)
        return layer._take_part_of(linear_layer, segments)


class _QuantizedShardedLinear(_Sharded, _Quantized):
    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        bias: bool = True,
        group_size: int = 64,
        bits: int = 4,
        mode: str = "affine",
        group: Group | None = None,
    ) -> None:
        super().__init__(group_size, bits, mode)
        self.group = group or mx.distributed.init()
        outputs, inputs = self._own_shape(input_dims, output_dims)
        self._pack(initial_weight(input_dims, outputs, inputs))
        if bias:
            self.bias = mx.zeros((outputs,))
        self.freeze()

    def _never_trained(self) -> Iterable[str]:
        return self.parameters()

    def _extra_repr(self) -> str:
        return f"{self._whole_repr(*self._unpacked_shape())}, {self._format_repr()}"

    @classmethod
    def from_quantized_linear(
        cls,
        quantized_linear_layer: QuantizedLinear,
        *,
        segments: Segments = 1,
        group: Group | None = None,
    ) -> Self:
        """This member's part of the layer."""
        whole = quantized_linear_layer
        output_dims, input_dims = whole._unpacked_shape()
        layer = cls(
            input_dims,
            output_dims,
            "bias" in whole,
            whole.group_size,
            whole.bits,
            whole.mode,
            group,
        )
        return layer._take_part_of(whole, segments)


class AllToShardedLinear(_ShardedLinear):
    """`Linear` where each member has the whole input, and computes its share of the outputs."""

    _by_output = True


class ShardedToAllLinear(_ShardedLinear):
    """`Linear` where each member has a share of the inputs, and all get the whole output."""

    _by_output = False


class QuantizedAllToShardedLinear(_QuantizedShardedLinear):
    """`AllToShardedLinear` with a quantized weight. It is always frozen."""

    _by_output = True


class QuantizedShardedToAllLinear(_QuantizedShardedLinear):
    """`ShardedToAllLinear` with a quantized weight. It is always frozen."""

    _by_output = False


def _gathering(group: Group, compute_dtype: mx.Dtype | None) -> Callable[[array], array]:
    """Joins the members' shards. The gradient is this member's part of the members' mean."""

    def gather(shard: array) -> array:
        sent = shard if compute_dtype is None else shard.astype(compute_dtype)
        return mx.distributed.all_gather(sent, group=group)

    def scatter(shard: array, cotangent: array, output: array) -> array:
        return mx.distributed.sum_scatter(cotangent, group=group).astype(shard.dtype) / group.size()

    function = mx.custom_function(gather)
    function.vjp(scatter)
    return function


class FullyShardedModule(Module):
    """Keeps a share of the first axis of each parameter, and gathers the rest for each call.

    They are gathered as `compute_dtype`, if that is given. Modules inside that are already fully
    sharded gather their own.
    """

    def __init__(
        self, module: Module, group: Group | None = None, compute_dtype: mx.Dtype | None = None
    ) -> None:
        super().__init__()
        group = group or mx.distributed.init()
        self.module = module
        self._gather = _gathering(group, compute_dtype)
        shards = {}
        for path, parameter in self._own_parameters().items():
            if parameter.ndim == 0:
                raise ValueError(f"[fully_shard] {path} is a scalar, which cannot be divided.")
            _share("fully_shard", parameter.shape[0], group)
            shards[path] = _own_part(parameter, 0, 1, group)
        module.update(tree_unflatten(shards))

    def _own_parameters(self) -> dict[str, array]:
        def is_own(module: Module, key: str, value: Any) -> bool:
            is_sharded = isinstance(value, FullyShardedModule)
            return not is_sharded and module.valid_parameter_filter(module, key, value)

        return dict(tree_flatten(self.module.filter_and_map(is_own)))

    def _extra_repr(self) -> str:
        return f"num_sharded_params={len(self._own_parameters())}"

    def _gathered_call(self, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        shards = self._own_parameters()
        self.module.update(tree_unflatten({path: self._gather(x) for path, x in shards.items()}))
        try:
            return fn(*args, **kwargs)
        finally:
            self.module.update(tree_unflatten(shards))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._gathered_call(self.module, *args, **kwargs)

    def as_linear(self, *args: Any, **kwargs: Any) -> Any:
        """The `as_linear` of the embedding inside."""
        return self._gathered_call(self.module.as_linear, *args, **kwargs)


def fully_shard(
    module: Module, *, group: Group | None = None, compute_dtype: mx.Dtype | None = None
) -> Module:
    """The module in a `FullyShardedModule`, or itself if there is nothing to divide."""
    group = group or mx.distributed.init()
    if group.size() == 1 or isinstance(module, FullyShardedModule):
        return module
    sharded = FullyShardedModule(module, group, compute_dtype)
    return sharded if sharded._own_parameters() else module
