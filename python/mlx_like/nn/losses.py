"""Loss functions. `reduction` is "none" for the separate losses, or their "mean" or "sum"."""

import math
from typing import Literal

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.nn.layers._shared import at_least_float32, floating_dtype

__all__ = [
    "binary_cross_entropy",
    "cosine_similarity_loss",
    "cross_entropy",
    "gaussian_nll_loss",
    "hinge_loss",
    "huber_loss",
    "kl_div_loss",
    "l1_loss",
    "log_cosh_loss",
    "margin_ranking_loss",
    "mse_loss",
    "nll_loss",
    "smooth_l1_loss",
    "triplet_loss",
]

Reduction = Literal["none", "mean", "sum"]


def _reduced(op: str, loss: array, reduction: Reduction) -> array:
    if reduction == "none":
        return loss
    if reduction == "mean":
        return loss.mean()
    if reduction == "sum":
        return loss.sum()
    raise ValueError(f"[{op}] The reduction is {reduction!r}, but must be 'none', 'mean' or 'sum'.")


def _check_same_shape(op: str, **arrays: array) -> None:
    if len({a.shape for a in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} {a.shape}" for name, a in arrays.items())
        raise ValueError(f"[{op}] These must have one shape: {shapes}.")


def _weighted(op: str, loss: array, weights: array | None) -> array:
    if weights is None:
        return loss
    _check_same_shape(op, losses=loss, weights=weights)
    return loss * weights


def _chosen(scores: array, targets: array, axis: int) -> array:
    return mx.take_along_axis(scores, mx.expand_dims(targets, axis), axis).squeeze(axis)


def cross_entropy(
    logits: array,
    targets: array,
    weights: array | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
    reduction: Reduction = "none",
) -> array:
    """Minus the log of the probability that softmax(logits) gives to the targets.

    They are classes, without the axis, or probabilities, with it. `label_smoothing` spreads that
    share of each target evenly over the classes. The loss is computed in float32 or wider, and
    rounded once.
    """
    if not 0 <= label_smoothing < 1:
        raise ValueError(
            f"[cross_entropy] `label_smoothing` is {label_smoothing}, but must be in [0, 1)."
        )
    wide = at_least_float32(logits)
    dtype = floating_dtype(logits)
    has_probabilities = targets.shape == logits.shape
    if has_probabilities:
        # Or else the largest logit would multiply the error in the probabilities' sum.
        wide = wide - mx.stop_gradient(wide.max(axis, keepdims=True))
    normaliser = mx.logsumexp(wide, axis)
    if has_probabilities:
        score = (wide * targets).sum(axis)
        dtype = mx.result_type(dtype, targets.dtype)
    elif targets.shape == normaliser.shape:
        score = _chosen(logits, targets, axis).astype(wide.dtype)
    else:
        raise ValueError(
            f"[cross_entropy] The targets have shape {targets.shape}, but need {normaliser.shape} "
            f"for classes or {logits.shape} for probabilities."
        )
    if label_smoothing > 0:
        score = (1 - label_smoothing) * score + label_smoothing * wide.mean(axis)
    if weights is not None:
        dtype = mx.result_type(dtype, weights.dtype)
    loss = _weighted("cross_entropy", normaliser - score, weights)
    return _reduced("cross_entropy", loss, reduction).astype(dtype)


def _bounded_log(p: array) -> array:
    """log(p), but at least -100, and with a finite gradient at 0."""
    is_zero = p == 0
    return mx.where(is_zero, -100, mx.maximum(mx.log(mx.where(is_zero, 1, p)), -100))


def binary_cross_entropy(
    inputs: array,
    targets: array,
    weights: array | None = None,
    with_logits: bool = True,
    reduction: Reduction = "mean",
) -> array:
    """Cross-entropy for two classes. The inputs are logits, or else probabilities."""
    op = "binary_cross_entropy"
    _check_same_shape(op, inputs=inputs, targets=targets)
    if with_logits:
        loss = mx.logaddexp(0.0, inputs) - inputs * targets
    else:
        loss = -(targets * _bounded_log(inputs) + (1 - targets) * _bounded_log(1 - inputs))
    return _reduced(op, _weighted(op, loss, weights), reduction)


def nll_loss(inputs: array, targets: array, axis: int = -1, reduction: Reduction = "none") -> array:
    """Minus the target class's input, which is a log probability."""
    return _reduced("nll_loss", -_chosen(inputs, targets, axis), reduction)


def gaussian_nll_loss(
    inputs: array,
    targets: array,
    vars: array,
    full: bool = False,
    eps: float = 1e-6,
    reduction: Reduction = "mean",
) -> array:
    """Minus the log density of the targets under normals with these means and variances.

    A variance counts as at least `eps`. Only `full` includes the constant term.
    """
    _check_same_shape("gaussian_nll_loss", inputs=inputs, targets=targets, vars=vars)
    variance = mx.maximum(vars, eps)
    loss = 0.5 * (mx.log(variance) + mx.square(targets - inputs) / variance)
    if full:
        loss = loss + 0.5 * math.log(2 * math.pi)
    return _reduced("gaussian_nll_loss", loss, reduction)


def kl_div_loss(
    inputs: array, targets: array, axis: int = -1, reduction: Reduction = "none"
) -> array:
    """The sum of exp(targets) * (targets - inputs) along the axis. Both are log probabilities."""
    return _reduced("kl_div_loss", (mx.exp(targets) * (targets - inputs)).sum(axis), reduction)


def l1_loss(predictions: array, targets: array, reduction: Reduction = "mean") -> array:
    """The absolute error."""
    _check_same_shape("l1_loss", predictions=predictions, targets=targets)
    return _reduced("l1_loss", mx.abs(predictions - targets), reduction)


def mse_loss(predictions: array, targets: array, reduction: Reduction = "mean") -> array:
    """The squared error."""
    _check_same_shape("mse_loss", predictions=predictions, targets=targets)
    return _reduced("mse_loss", mx.square(predictions - targets), reduction)


def smooth_l1_loss(
    predictions: array, targets: array, beta: float = 1.0, reduction: Reduction = "mean"
) -> array:
    """error**2 / (2 * beta) up to `beta`, and |error| - beta / 2 beyond."""
    _check_same_shape("smooth_l1_loss", predictions=predictions, targets=targets)
    error = mx.abs(predictions - targets)
    loss = error - 0.5 * beta
    if beta > 0:
        loss = mx.where(error < beta, 0.5 * mx.square(error) / beta, loss)
    return _reduced("smooth_l1_loss", loss, reduction)


def huber_loss(
    inputs: array, targets: array, delta: float = 1.0, reduction: Reduction = "none"
) -> array:
    """error**2 / 2 up to `delta`, and delta * (|error| - delta / 2) beyond."""
    error = mx.abs(inputs - targets)
    capped = mx.minimum(error, delta)
    return _reduced("huber_loss", capped * (error - 0.5 * capped), reduction)


def log_cosh_loss(inputs: array, targets: array, reduction: Reduction = "none") -> array:
    """log(cosh(error)), without overflow."""
    error = inputs - targets
    return _reduced("log_cosh_loss", mx.logaddexp(error, -error) - math.log(2), reduction)


def hinge_loss(inputs: array, targets: array, reduction: Reduction = "none") -> array:
    """max(1 - inputs * targets, 0), for targets of 1 or -1."""
    return _reduced("hinge_loss", mx.maximum(1 - inputs * targets, 0), reduction)


def margin_ranking_loss(
    inputs1: array,
    inputs2: array,
    targets: array,
    margin: float = 0.0,
    reduction: Reduction = "none",
) -> array:
    """max(margin - targets * (inputs1 - inputs2), 0), for targets of 1 or -1."""
    _check_same_shape("margin_ranking_loss", inputs1=inputs1, inputs2=inputs2, targets=targets)
    loss = mx.maximum(0, margin - targets * (inputs1 - inputs2))
    return _reduced("margin_ranking_loss", loss, reduction)


def triplet_loss(
    anchors: array,
    positives: array,
    negatives: array,
    axis: int = -1,
    p: int = 2,
    margin: float = 1.0,
    eps: float = 1e-6,
    reduction: Reduction = "none",
) -> array:
    """max(distance to the positive - distance to the negative + margin, 0), in the p-norm."""

    def distance(others: array) -> array:
        return ((mx.abs(anchors - others) ** p).sum(axis) + eps) ** (1 / p)

    loss = mx.maximum(distance(positives) - distance(negatives) + margin, 0)
    return _reduced("triplet_loss", loss, reduction)


def cosine_similarity_loss(
    x1: array, x2: array, axis: int = 1, eps: float = 1e-8, reduction: Reduction = "none"
) -> array:
    """The cosine of the angle between the vectors along the axis."""
    lengths = mx.sqrt(mx.square(x1).sum(axis)) * mx.sqrt(mx.square(x2).sum(axis))
    cosine = (x1 * x2).sum(axis) / mx.maximum(lengths, eps)
    return _reduced("cosine_similarity_loss", cosine, reduction)
