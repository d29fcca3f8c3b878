"""Normalisation. Features are the last axis, and statistics are taken in float32 or wider."""

import math
from collections.abc import Iterable

import mlx_like.core as mx
from mlx_like._precision import widened
from mlx_like.core import array
from mlx_like.nn.layers._shared import at_least_float32, floating_dtype
from mlx_like.nn.layers.base import Module


def _check_eps(layer: Module, eps: float) -> float:
    if eps <= 0:
        raise ValueError(f"[{type(layer).__name__}] `eps` is {eps}, but must be positive.")
    return eps


def _shrinking_factor(wide: array, axes: tuple[int, ...]) -> array:
    """A power of two that keeps the squares in range. Finding it shares the mean's sweep."""
    span = 8 if wide.dtype == mx.float64 else 1
    size = mx.abs(mx.stop_gradient(wide)).sum(axes, keepdims=True)
    return mx.where(size > 2.0 ** (62 * span), mx.array(2.0 ** (-80 * span), wide.dtype), 1)


def _standardised(x: array, axes: tuple[int, ...], eps: float) -> tuple[array, array, array]:
    """The standardised values in float32 or wider, and the mean and variance that they had."""
    # With one conversion, the parts of the gradient are summed before they are rounded.
    wide = at_least_float32(x)
    mean = wide.mean(axes, keepdims=True)
    factor = _shrinking_factor(wide, axes)
    deviations = wide * factor - mean * factor
    variance = mx.square(deviations).mean(axes, keepdims=True)
    # Equal values have nothing but eps to divide by.
    least = mx.maximum(eps * factor * factor, min(eps, mx.finfo(wide.dtype).smallest_normal))
    return deviations * mx.rsqrt(variance + least), mean, variance / factor / factor


def _finished(layer: Module, standardised: array, dtype: mx.Dtype) -> array:
    """Applies the layer's weight and bias, and rounds to what they and `dtype` promote to."""
    if "weight" not in layer:
        return standardised.astype(dtype)
    weight: array = layer["weight"]
    bias: array = layer["bias"]
    return (standardised * weight + bias).astype(mx.result_type(dtype, weight.dtype, bias.dtype))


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
        standardised = _standardised(x, tuple(range(1, x.ndim - 1)), self.eps)[0]
        return _finished(self, standardised, floating_dtype(x))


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
        standardised = _standardised(groups, axes, self.eps)[0].reshape(x.shape)
        return _finished(self, standardised, floating_dtype(x))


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
        moved: array = (1 - self.momentum) * widened(running) + self.momentum * current
        return moved.astype(mx.result_type(running.dtype, dtype))

    def __call__(self, x: array) -> array:
        if not 2 <= x.ndim <= 4:
            raise ValueError(f"[BatchNorm] The input has shape {x.shape}, but needs 2 to 4 axes.")
        if self.track_running_stats and not self._training:
            mean, variance = self.running_mean, self.running_var
            dtype = mx.result_type(x.dtype, mean.dtype, variance.dtype)
            standardised = (widened(x) - mean) * mx.rsqrt(widened(variance) + self.eps)
            return _finished(self, standardised, dtype)
        count = math.prod(x.shape[:-1])
        if self._training and count == 1:
            raise ValueError(
                f"[BatchNorm] An input of shape {x.shape} has one value for each feature, and so "
                "no variance. Give a larger batch, or call eval()."
            )
        standardised, mean, variance = _standardised(x, tuple(range(x.ndim - 1)), self.eps)
        if self.track_running_stats and count > 0:
            unbiased = variance * (count / (count - 1))
            earlier = [self.running_mean, self.running_var]
            moved = [
                self._tracked(running, current, x.dtype)
                for running, current in zip(earlier, (mean, unbiased), strict=True)
            ]
            # A batch that fails leaves them as they were.
            mx._commit(moved, earlier)
            self.running_mean, self.running_var = moved
        return _finished(self, standardised, floating_dtype(x))
