"""The update rules. All but Adafactor and Muon are elementwise, and so fuse into one kernel.

Each computes in float32 or wider, and rounds the new parameter once.
"""

import math
from collections.abc import Sequence
from typing import Any

import mlx_like.core as mx
from mlx_like._clipping import clip_by_norm
from mlx_like._precision import widened
from mlx_like.core import array
from mlx_like.optimizers.base import LearningRate, State
from mlx_like.optimizers.base import MultiOptimizer as MultiOptimizer
from mlx_like.optimizers.base import Optimizer as Optimizer


def clip_grad_norm(grads: Any, max_norm: float) -> tuple[Any, array]:
    """The gradients, scaled to a joint norm of at most `max_norm`, and their norm before."""
    return clip_by_norm("clip_grad_norm", grads, max_norm)


def _require(optimizer: Optimizer, name: str, holds: bool, what: str) -> None:
    if not holds:
        value = getattr(optimizer, name)
        raise ValueError(f"[{type(optimizer).__name__}] `{name}` is {value}, but must be {what}.")


def _check_betas(optimizer: Optimizer, betas: Sequence[float]) -> None:
    holds = len(betas) == 2 and all(0 <= beta < 1 for beta in betas)
    _require(optimizer, "betas", holds, "two numbers in [0, 1)")


def _averaged(state: State, name: str, kept: float | array, value: array) -> array:
    """Moves an exponential average towards the value."""
    average: array = kept * widened(state[name]) + (1 - kept) * value
    state[name] = average
    return average


def _averaged_square(state: State, name: str, kept: float | array, value: array) -> array:
    """The same for the value's square, which may overflow where its share does not."""
    average: array = kept * widened(state[name]) + (1 - kept) * value * value
    state[name] = average
    return average


def _wide_zeros(parameter: array, shape: Sequence[int] | None = None) -> array:
    """The start of an average of squares, for which a half has too little range and precision."""
    return mx.zeros(parameter.shape if shape is None else shape, widened(parameter).dtype)


def _momentum_dtype(dtype: mx.Dtype, kept: float) -> mx.Dtype:
    """How to store an average of gradients of this dtype, of which each step keeps this share.

    It must be able to decay. Rounding undoes that among float16's subnormals, where gradients often
    lie, and anywhere in bfloat16 if the share is close to 1.
    """
    stalls = (dtype == mx.float16 and kept > 0) or (dtype == mx.bfloat16 and kept > 0.99)
    return mx.float32 if stalls else dtype


class _Rule(Optimizer):
    """An update that is computed in float32 or wider."""

    def _momenta(self) -> dict[str, float]:
        """The averages of gradients in a parameter's state, and the share of each that is kept."""
        return {}

    def _updated(self, gradient: array, parameter: array, state: State, dtype: mx.Dtype) -> array:
        """`apply_single` of widened arrays, whose result will be rounded to `dtype`."""
        raise NotImplementedError

    def init_single(self, parameter: array, state: State) -> None:
        for name, kept in self._momenta().items():
            state[name] = mx.zeros(parameter.shape, _momentum_dtype(parameter.dtype, kept))

    def apply_single(self, gradient: array, parameter: array, state: State) -> array:
        dtype = mx.result_type(gradient.dtype, parameter.dtype)
        new = self._updated(widened(gradient), widened(parameter), state, dtype)
        if not mx.issubdtype(dtype, mx.floating):
            return new
        for name, kept in self._momenta().items():
            state[name] = state[name].astype(_momentum_dtype(dtype, kept))
        return new.astype(dtype)


class SGD(_Rule):
    """Gradient descent. With momentum, v = momentum * v + (1 - dampening) * gradient is the step.

    `weight_decay` times the parameter is added to the gradient.
    """

    def __init__(
        self,
        learning_rate: LearningRate,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        dampening: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__()
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("[SGD] `nesterov` needs a positive `momentum` and no `dampening`.")
        self._maybe_schedule("learning_rate", learning_rate)
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.dampening = dampening
        self.nesterov = nesterov

    def _momenta(self) -> dict[str, float]:
        return {"v": self.momentum}

    def _updated(self, gradient: array, parameter: array, state: State, dtype: mx.Dtype) -> array:
        rate = self._once(self._rate, gradient.dtype)
        if self.weight_decay != 0:
            gradient = gradient + self.weight_decay * parameter
        if self.momentum <= 0:
            return parameter - rate * gradient
        pushed = (1 - self.dampening) * gradient if self.dampening > 0 else gradient
        v: array = self.momentum * widened(state["v"]) + pushed
        state["v"] = v
        return parameter - rate * (gradient + self.momentum * v if self.nesterov else v)


class RMSprop(_Rule):
    """Divides the gradient by the root of an average of its squares, of which `alpha` is kept."""

    def __init__(self, learning_rate: LearningRate, alpha: float = 0.99, eps: float = 1e-8) -> None:
        super().__init__()
        self._maybe_schedule("learning_rate", learning_rate)
        self.alpha = alpha
        self.eps = eps
        _require(self, "alpha", alpha >= 0, "at least 0")
        _require(self, "eps", eps > 0, "positive")

    def init_single(self, parameter: array, state: State) -> None:
        state["v"] = _wide_zeros(parameter)

    def _updated(self, gradient: array, parameter: array, state: State, dtype: mx.Dtype) -> array:
        rate = self._once(self._rate, gradient.dtype)
        v = _averaged_square(state, "v", self.alpha, gradient)
        return parameter - rate * gradient / (mx.sqrt(v) + self.eps)


class Adagrad(_Rule):
    """Divides the gradient by the root of the sum of all its squares so far."""

    def __init__(self, learning_rate: LearningRate, eps: float = 1e-8) -> None:
        super().__init__()
        self._maybe_schedule("learning_rate", learning_rate)
        self.eps = eps
        _require(self, "eps", eps > 0, "positive")

    def init_single(self, parameter: array, state: State) -> None:
        state["v"] = _wide_zeros(parameter)

    def _updated(self, gradient: array, parameter: array, state: State, dtype: mx.Dtype) -> array:
        rate = self._once(self._rate, gradient.dtype)
        v = state["v"] = state["v"] + mx.square(gradient)
        return parameter - rate * gradient / (mx.sqrt(v) + self.eps)


class AdaDelta(_Rule):
    """Scales the gradient by the root mean square of recent steps over that of recent gradients."""

    def __init__(self, learning_rate: LearningRate, rho: float = 0.9, eps: float = 1e-6) -> None:
        super().__init__()
        self._maybe_schedule("learning_rate", learning_rate)
        self.rho = rho
        self.eps = eps
        _require(self, "rho", rho >= 0, "at least 0")
        _require(self, "eps", eps > 0, "positive")

    def init_single(self, parameter: array, state: State) -> None:
        state["v"] = _wide_zeros(parameter)
        state["u"] = _wide_zeros(parameter)

    def _updated(self, gradient: array, parameter: array, state: State, dtype: mx.Dtype) -> array:
        v = _averaged_square(state, "v", self.rho, gradient)
        change = mx.sqrt(widened(state["u"]) + self.eps) / mx.sqrt(v + self.eps) * gradient
        _averaged_square(state, "u", self.rho, change)
        return parameter - self._once(self._rate, gradient.dtype) * change


class Adam(_Rule):
    """Steps by an average of the gradients over the root of an average of their squares.

    Only `bias_correction` makes up for the averages starting at 0. PyTorch always does so.
    """

    def __init__(
        self,
        learning_rate: LearningRate,
        betas: Sequence[float] = [0.9, 0.999],
        eps: float = 1e-8,
        bias_correction: bool = False,
    ) -> None:
        super().__init__()
        self._maybe_schedule("learning_rate", learning_rate)
        self.betas = list(betas)
        self.eps = eps
        self.bias_correction = bias_correction
        _check_betas(self, betas)
        _require(self, "eps", eps >= 0, "at least 0")

    def _momenta(self) -> dict[str, float]:
        return {"m": self.betas[0]}

    def init_single(self, parameter: array, state: State) -> None:
        super().init_single(parameter, state)
        state["v"] = _wide_zeros(parameter)

    def _corrections(self, dtype: mx.Dtype) -> tuple[array, array]:
        """The factors of the first average, with the rate, and of the second one's root."""
        step = self.step.astype(mx.result_type(dtype, mx.float32))
        # 1 - beta**step would cancel in the first steps.
        first, second = (-mx.expm1(step * math.log(beta)) if beta else 1.0 for beta in self.betas)
        return self.learning_rate / first, mx.rsqrt(second)

    def _updated(self, gradient: array, parameter: array, state: State, dtype: mx.Dtype) -> array:
        first, second = self.betas
        m = _averaged(state, "m", first, gradient)
        root = mx.sqrt(_averaged_square(state, "v", second, gradient))
        if self.bias_correction:
            rate, correction = self._once(self._corrections, gradient.dtype)
            root = root * correction
        else:
            rate = self._once(self._rate, gradient.dtype)
        return parameter - rate * m / (root + self.eps)


class AdamW(Adam):
    """Adam, after the parameter has shrunk by the share learning_rate * weight_decay."""

    def __init__(
        self,
        learning_rate: LearningRate,
        betas: Sequence[float] = [0.9, 0.999],
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        bias_correction: bool = False,
    ) -> None:
        super().__init__(learning_rate, betas, eps, bias_correction)
        self.weight_decay = weight_decay

    def _kept_share(self, dtype: mx.Dtype) -> array:
        return 1 - self._rate(dtype) * self.weight_decay

    def _updated(self, gradient: array, parameter: array, state: State, dtype: mx.Dtype) -> array:
        shrunk = parameter * self._once(self._kept_share, gradient.dtype)
        return super()._updated(gradient, shrunk, state, dtype)


class Adamax(Adam):
    """Adam with a decaying maximum of |gradient| as the divisor, and no bias correction."""

    def __init__(
        self, learning_rate: LearningRate, betas: Sequence[float] = [0.9, 0.999], eps: float = 1e-8
    ) -> None:
        super().__init__(learning_rate, betas, eps)

    def _updated(self, gradient: array, parameter: array, state: State, dtype: mx.Dtype) -> array:
        first, second = self.betas
        m = _averaged(state, "m", first, gradient)
        v = state["v"] = mx.maximum(second * widened(state["v"]), mx.abs(gradient))
        return parameter - self._once(self._rate, gradient.dtype) * m / (v + self.eps)


class Lion(_Rule):
    """Steps by the sign of a blend of the gradient and its average. Weights decay as in AdamW."""

    def __init__(
        self,
        learning_rate: LearningRate,
        betas: Sequence[float] = [0.9, 0.99],
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__()
        self._maybe_schedule("learning_rate", learning_rate)
        self.betas = list(betas)
        self.weight_decay = weight_decay
        _check_betas(self, betas)

    def _momenta(self) -> dict[str, float]:
        return {"m": self.betas[1]}

    def _updated(self, gradient: array, parameter: array, state: State, dtype: mx.Dtype) -> array:
        first, second = self.betas
        rate = self._once(self._rate, gradient.dtype)
        direction = mx.sign(first * widened(state["m"]) + (1 - first) * gradient)
        _averaged(state, "m", second, gradient)
        if self.weight_decay > 0:
            parameter = (1 - rate * self.weight_decay) * parameter
        return parameter - rate * direction


def _root_mean_square(x: array) -> array:
    return mx.linalg.norm(x) / math.sqrt(x.size)


class Adafactor(_Rule):
    """Keeps a matrix's squared gradients as averages of its rows and of its columns.

    With `relative_step` the rate comes from the step, not from `learning_rate`. With
    `scale_parameter` it is multiplied by the parameter's root mean square, or by eps[1] if that
    is more. eps[0] is added to the squares, and `beta_1` turns momentum on.
    """

    def __init__(
        self,
        learning_rate: LearningRate | None = None,
        eps: tuple[float, float] = (1e-30, 1e-3),
        clip_threshold: float = 1.0,
        decay_rate: float = -0.8,
        beta_1: float | None = None,
        weight_decay: float = 0.0,
        scale_parameter: bool = True,
        relative_step: bool = True,
        warmup_init: bool = False,
    ) -> None:
        super().__init__()
        if learning_rate is not None:
            self._maybe_schedule("learning_rate", learning_rate)
        self.eps = eps
        self.clip_threshold = clip_threshold
        self.decay_rate = decay_rate
        self.beta_1 = beta_1
        self.weight_decay = weight_decay
        self.scale_parameter = scale_parameter
        self.relative_step = relative_step
        self.warmup_init = warmup_init

    def _momenta(self) -> dict[str, float]:
        return {} if self.beta_1 is None else {"exp_avg": self.beta_1}

    def init_single(self, parameter: array, state: State) -> None:
        shape = parameter.shape
        if parameter.ndim >= 2:
            state["exp_avg_sq_row"] = _wide_zeros(parameter, shape[:-1])
            state["exp_avg_sq_col"] = _wide_zeros(parameter, shape[:-2] + shape[-1:])
        else:
            state["exp_avg_sq"] = _wide_zeros(parameter)
        super().init_single(parameter, state)

    def _rate(self, dtype: mx.Dtype) -> array:
        if self.relative_step:
            ceiling = 1e-6 * self.step if self.warmup_init else 1e-2
            return mx.minimum(ceiling, mx.rsqrt(self.step)).astype(dtype)
        if "learning_rate" not in self.state:
            raise ValueError("[Adafactor] Without `relative_step` there must be a `learning_rate`.")
        return super()._rate(dtype)

    def _kept_share(self, dtype: mx.Dtype) -> array:
        return 1.0 - (self.step**self.decay_rate).astype(dtype)

    def _updated(self, gradient: array, parameter: array, state: State, dtype: mx.Dtype) -> array:
        rate = self._once(self._rate, parameter.dtype)
        if self.scale_parameter:
            rate = mx.maximum(self.eps[1], _root_mean_square(parameter)) * rate
        kept = self._once(self._kept_share, parameter.dtype)
        squares = mx.square(gradient) + self.eps[0]
        if gradient.ndim >= 2:
            rows = _averaged(state, "exp_avg_sq_row", kept, squares.mean(-1))
            columns = _averaged(state, "exp_avg_sq_col", kept, squares.mean(-2))
            # In this order nothing leaves the range where a row or a column has no gradient.
            by_row = mx.rsqrt(rows) * mx.sqrt(rows.mean(-1, keepdims=True))
            change = gradient * mx.rsqrt(columns)[..., None, :] * by_row[..., None]
        else:
            change = mx.rsqrt(_averaged(state, "exp_avg_sq", kept, squares)) * gradient
        change = rate * (change / mx.maximum(1.0, _root_mean_square(change) / self.clip_threshold))
        if self.beta_1 is not None:
            change = _averaged(state, "exp_avg", self.beta_1, change)
        if self.weight_decay != 0:
            parameter = parameter - parameter * (self.weight_decay * rate)
        return parameter - change


def _orthogonalised(matrix: array, steps: int, dtype: mx.Dtype) -> array:
    """Moves the singular values towards 1, by a quintic Newton-Schulz iteration.

    That only ever brings them near 1, so its matrix products can be in the weights' own dtype.
    """
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if is_tall else matrix
    x = x / (mx.linalg.norm(x) + 1e-7)
    if mx.issubdtype(dtype, mx.floating):
        x = x.astype(dtype)
    for _ in range(steps):
        gram = x @ x.T
        polynomial = mx.addmm(-4.7750 * gram, gram, gram, alpha=2.0315)
        x = mx.addmm(3.4445 * x, polynomial, x)
    return x.T if is_tall else x


class Muon(_Rule):
    """Momentum, with the step of each matrix made nearly orthogonal.

    A parameter with more axes counts as a matrix with the first as its rows. Embeddings, the
    output layer and vectors usually go to another optimizer, through `MultiOptimizer`.
    """

    def __init__(
        self,
        learning_rate: LearningRate,
        momentum: float = 0.95,
        weight_decay: float = 0.01,
        nesterov: bool = True,
        ns_steps: int = 5,
    ) -> None:
        super().__init__()
        self._maybe_schedule("learning_rate", learning_rate)
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.nesterov = nesterov
        self.ns_steps = ns_steps

    def _momenta(self) -> dict[str, float]:
        return {"v": self.momentum}

    def _updated(self, gradient: array, parameter: array, state: State, dtype: mx.Dtype) -> array:
        rate = self._once(self._rate, gradient.dtype)
        if self.weight_decay != 0:
            gradient = gradient + self.weight_decay * parameter
        change = _averaged(state, "v", self.momentum, gradient)
        if self.nesterov:
            change = (1 - self.momentum) * gradient + self.momentum * change
        if change.ndim >= 2:
            matrix = change.flatten(1)
            rate = rate * max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5
            change = _orthogonalised(matrix, self.ns_steps, dtype).reshape(change.shape)
        return parameter - rate * change
