"""Normalisation. Features are the last axis, and statistics are taken in float32 or wider."""

import math
from collections.abc import Iterable

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.nn.layers._shared import at_least_float32, floating_dtype
from mlx_like.nn.layers.base import Module


def _check_eps(layer: Module, eps: float) -> float:
    if eps <= 0:
        raise ValueError(f"[{type(layer).__name__}] `eps` is {eps}, but must be positive.")
    return eps


def _moments(x: array, axes: tuple[int, ...]) -> tuple[array, array]:
    wide = at_least_float32(x)
    mean = wide.mean(axes, keepdims=True)
    return mean, mx.square(wide - mean).mean(axes, keepdims=True)


def _standardised(x: array, mean: array, variance: array, eps: float) -> array:
    return ((x - mean) * mx.rsqrt(variance + eps)).astype(floating_dtype(x))


def _affine(layer: Module, x: array) -> array:
    return x * layer["weight"] + layer["bias"] if "weight" in layer else x


class LayerNorm(Module):
    """Gives the last axis mean 0 and variance 1, then applies a weight and a bias."""

    def __init__(
        self, dims: int, eps: float = 1e-5, affine: bool = True, bias: bool = True
    ) -> None:
        super().__init__()
        self.dims = dims
        self.eps = _check_eps(self, eps)
        if affine:
            self.weight = mx.ones((dims,))
            if bias:
                self.bias = mx.zeros((dims,))

    def _extra_repr(self) -> str:
        return f"{self.dims}, eps={self.eps}, affine={'weight' in self}"

    def __call__(self, x: array) -> array:
        return mx.fast.layer_norm(x, self.get("weight"), self.get("bias"), self.eps)


class RMSNorm(Module):
    """Divides the last axis by its root mean square, then applies a weight."""

    def __init__(self, dims: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.weight = mx.ones((dims,))
        self.eps = _check_eps(self, eps)

    def _extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, eps={self.eps}"

    def __call__(self, x: array) -> array:
        return mx.fast.rms_norm(x, self["weight"], self.eps)


class InstanceNorm(Module):
    """Standardises each feature of each example, over the axes between the first and the last."""

    def __init__(self, dims: int, eps: float = 1e-5, affine: bool = False) -> None:
        super().__init__()
        self.dims = dims
        self.eps = _check_eps(self, eps)
        if affine:
            self.weight = mx.ones((dims,))
            self.bias = mx.zeros((dims,))

    def _extra_repr(self) -> str:
        return f"{self.dims}, eps={self.eps}, affine={'weight' in self}"

    def __call__(self, x: array) -> array:
        if x.ndim < 3:
            raise ValueError(
                f"[InstanceNorm] The input has shape {x.shape}, but needs at least 3 axes."
            )
        mean, variance = _moments(x, tuple(range(1, x.ndim - 1)))
        return _affine(self, _standardised(x, mean, variance, self.eps))


class GroupNorm(Module):
    """Standardises each group of features of each example.

    Feature i is in group i % num_groups. With `pytorch_compatible`, neighbours form a group.
    """

    def __init__(
        self,
        num_groups: int,
        dims: int,
        eps: float = 1e-5,
        affine: bool = True,
        pytorch_compatible: bool = False,
    ) -> None:
        super().__init__()
        if num_groups < 1 or dims < 1 or dims % num_groups != 0:
            raise ValueError(f"[GroupNorm] {dims} features do not divide into {num_groups} groups.")
        self.num_groups = num_groups
        self.dims = dims
        self.eps = _check_eps(self, eps)
        self.pytorch_compatible = pytorch_compatible
        if affine:
            self.bias = mx.zeros((dims,))
            self.weight = mx.ones((dims,))

    def _extra_repr(self) -> str:
        return (
            f"{self.num_groups}, {self.dims}, eps={self.eps}, affine={'weight' in self}, "
            f"pytorch_compatible={self.pytorch_compatible}"
        )

    def __call__(self, x: array) -> array:
        batch, *extents, features = x.shape
        members = features // self.num_groups
        if self.pytorch_compatible:
            split, axes = (self.num_groups, members), (1, 3)
        else:
            split, axes = (members, self.num_groups), (1, 2)
        groups = x.reshape(batch, math.prod(extents), *split)
        mean, variance = _moments(groups, axes)
        return _affine(self, _standardised(groups, mean, variance, self.eps).reshape(x.shape))


class BatchNorm(Module):
    """Standardises each feature over all the other axes, of which there are one to three.

    Training uses the batch's statistics, and moves `running_mean` and `running_var` towards them
    by `momentum`. Evaluation uses those, if they are tracked.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        self.num_features = num_features
        self.eps = _check_eps(self, eps)
        self.momentum = momentum
        self.track_running_stats = track_running_stats
        if affine:
            self.weight = mx.ones((num_features,))
            self.bias = mx.zeros((num_features,))
        if track_running_stats:
            self.running_mean = mx.zeros((num_features,))
            self.running_var = mx.ones((num_features,))
        self._no_grad.update(self._never_trained())

    def _never_trained(self) -> Iterable[str]:
        return ("running_mean", "running_var") if self.track_running_stats else ()

    def _extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, "
            f"affine={'weight' in self}, track_running_stats={self.track_running_stats}"
        )

    def _tracked(self, running: array, current: array, dtype: mx.Dtype) -> array:
        current = mx.stop_gradient(current).reshape(-1)
        moved = (1 - self.momentum) * running + self.momentum * current
        return moved.astype(mx.result_type(running.dtype, dtype))

    def __call__(self, x: array) -> array:
        if not 2 <= x.ndim <= 4:
            raise ValueError(f"[BatchNorm] The input has shape {x.shape}, but needs 2 to 4 axes.")
        if self.track_running_stats and not self._training:
            return _affine(self, (x - self.running_mean) * mx.rsqrt(self.running_var + self.eps))
        count = math.prod(x.shape[:-1])
        if self._training and count == 1:
            raise ValueError(
                f"[BatchNorm] An input of shape {x.shape} has one value for each feature, and so "
                "no variance. Give a larger batch, or call eval()."
            )
        mean, variance = _moments(x, tuple(range(x.ndim - 1)))
        if self.track_running_stats and count > 0:
            unbiased = variance * (count / (count - 1))
            self.running_mean = self._tracked(self.running_mean, mean, x.dtype)
            self.running_var = self._tracked(self.running_var, unbiased, x.dtype)
        return _affine(self, _standardised(x, mean, variance, self.eps))
