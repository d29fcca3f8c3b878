"""Loss functions. `reduction` is "none" for the separate losses, or their "mean" or "sum".

Each is computed in float32 or wider, and rounded once.
"""

import math
from collections.abc import Callable
from typing import Literal

import mlx_like.core as mx
from mlx_like._precision import rounded_once
from mlx_like.core import array
from mlx_like.nn.layers._shared import floating_dtype, largest, split_logsumexp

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


def _times(weight: array, value: array) -> array:
    """The product, in which a weight of zero cancels an infinite value."""
    return weight * mx.where((weight == 0) & mx.isinf(value), 0, value)


def _weighted(op: str, loss: array, weights: array | None) -> array:
    if weights is None:
        return loss
    _check_same_shape(op, losses=loss, weights=weights)
    return _times(weights, loss)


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
    share of each target evenly over the classes.
    """
    if not 0 <= label_smoothing < 1:
        raise ValueError(
            f"[cross_entropy] `label_smoothing` is {label_smoothing}, but must be in [0, 1)."
        )
    dtype = floating_dtype(logits)
    has_probabilities = targets.shape == logits.shape
    wide, peak, rest = split_logsumexp(logits, axis)
    normaliser = rest.squeeze(axis)
    if has_probabilities:
        score = _times(targets, wide - peak).sum(axis)
        dtype = mx.result_type(dtype, targets.dtype)
    elif targets.shape == normaliser.shape:
        score = _chosen(wide, targets, axis) - peak.squeeze(axis)
    else:
        raise ValueError(
            f"[cross_entropy] The targets have shape {targets.shape}, but need {normaliser.shape} "
            f"for classes or {logits.shape} for probabilities."
        )
    if label_smoothing > 0:
        score = (1 - label_smoothing) * score + label_smoothing * (wide - peak).mean(axis)
    if weights is not None:
        dtype = mx.result_type(dtype, weights.dtype)
    loss = _weighted("cross_entropy", normaliser - score, weights)
    return _reduced("cross_entropy", loss, reduction).astype(dtype)


def _bounded(log: Callable[[array], array], x: array, pole: float) -> array:
    """A logarithm, but at least -100, and with a finite gradient at its pole."""
    is_pole = x == pole
    return mx.where(is_pole, -100, mx.maximum(log(mx.where(is_pole, pole + 1, x)), -100))


@rounded_once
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
        is_positive = inputs > 0
        size = mx.where(is_positive, inputs, -1.0 * inputs)
        opposed = mx.where(is_positive, 1 - targets, targets)
        loss = mx.logaddexp(0.0, -size) + _times(opposed, size)
    else:
        if_true, if_false = _bounded(mx.log, inputs, 0), _bounded(mx.log1p, -1.0 * inputs, -1)
        loss = -(targets * if_true + (1 - targets) * if_false)
    return _reduced(op, _weighted(op, loss, weights), reduction)


def nll_loss(inputs: array, targets: array, axis: int = -1, reduction: Reduction = "none") -> array:
    """Minus the target class's input, which is a log probability."""
    return _reduced("nll_loss", -_chosen(inputs, targets, axis), reduction)


@rounded_once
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
    deviations = (targets - inputs) / mx.sqrt(variance)
    loss = 0.5 * mx.log(variance) + 0.5 * deviations * deviations
    if full:
        loss = loss + 0.5 * math.log(2 * math.pi)
    return _reduced("gaussian_nll_loss", loss, reduction)


@rounded_once
def kl_div_loss(
    inputs: array, targets: array, axis: int = -1, reduction: Reduction = "none"
) -> array:
    """The sum of exp(targets) * (targets - inputs) along the axis. Both are log probabilities."""
    shares = mx.exp(targets)
    terms = shares * mx.where(shares == 0, 0, targets - inputs)
    return _reduced("kl_div_loss", terms.sum(axis), reduction)


@rounded_once
def l1_loss(predictions: array, targets: array, reduction: Reduction = "mean") -> array:
    """The absolute error."""
    _check_same_shape("l1_loss", predictions=predictions, targets=targets)
    return _reduced("l1_loss", mx.abs(predictions - targets), reduction)


@rounded_once
def mse_loss(predictions: array, targets: array, reduction: Reduction = "mean") -> array:
    """The squared error."""
    _check_same_shape("mse_loss", predictions=predictions, targets=targets)
    return _reduced("mse_loss", mx.square(predictions - targets), reduction)


@rounded_once
def smooth_l1_loss(
    predictions: array, targets: array, beta: float = 1.0, reduction: Reduction = "mean"
) -> array:
    """error**2 / (2 * beta) up to `beta`, and |error| - beta / 2 beyond."""
    _check_same_shape("smooth_l1_loss", predictions=predictions, targets=targets)
    error = mx.abs(predictions - targets)
    loss = error - 0.5 * beta
    if beta > 0:
        capped = mx.minimum(error, beta)
        loss = mx.where(error < beta, 0.5 * capped * (capped / beta), loss)
    return _reduced("smooth_l1_loss", loss, reduction)


@rounded_once
def huber_loss(
    inputs: array, targets: array, delta: float = 1.0, reduction: Reduction = "none"
) -> array:
    """error**2 / 2 up to `delta`, and delta * (|error| - delta / 2) beyond."""
    error = mx.abs(inputs - targets)
    capped = mx.minimum(error, delta)
    return _reduced("huber_loss", capped * (error - 0.5 * capped), reduction)


@rounded_once
def log_cosh_loss(inputs: array, targets: array, reduction: Reduction = "none") -> array:
    """log(cosh(error)), without overflow."""
    error = inputs - targets
    is_near = mx.abs(error) < 1
    # cosh(x) is 1 + 2 sinh(x / 2)**2, and near 0 that keeps the digits which log(2) would cancel.
    near = mx.log1p(2 * mx.square(mx.sinh(0.5 * mx.where(is_near, error, 0))))
    loss = mx.where(is_near, near, mx.logaddexp(error, -error) - math.log(2))
    return _reduced("log_cosh_loss", loss, reduction)


@rounded_once
def hinge_loss(inputs: array, targets: array, reduction: Reduction = "none") -> array:
    """max(1 - inputs * targets, 0), for targets of 1 or -1."""
    return _reduced("hinge_loss", mx.maximum(1 - inputs * targets, 0), reduction)


@rounded_once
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


def _unit(sizes: array, axis: int, least: float = 0.0) -> array:
    """A constant for each vector, after division by which no power of it is out of range."""
    peak = mx.maximum(largest(sizes, axis), least)
    return mx.where(mx.isfinite(peak) & (peak > 0), peak, 1)


@rounded_once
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
        gaps = mx.abs(anchors - others)
        unit = _unit(gaps, axis, eps ** (1 / p))
        powers = ((gaps / unit) ** p).sum(axis, keepdims=True) + (eps ** (1 / p) / unit) ** p
        return mx.squeeze(unit * powers ** (1 / p), axis)

    loss = mx.maximum(distance(positives) - distance(negatives) + margin, 0)
    return _reduced("triplet_loss", loss, reduction)


@rounded_once
def cosine_similarity_loss(
    x1: array, x2: array, axis: int = 1, eps: float = 1e-8, reduction: Reduction = "none"
) -> array:
    """The cosine of the angle between the vectors along the axis."""
    unit1, unit2 = _unit(mx.abs(x1), axis), _unit(mx.abs(x2), axis)
    a, b = x1 / unit1, x2 / unit2
    squares = mx.square(a).sum(axis) * mx.square(b).sum(axis)
    # The product of the lengths counts as at least `eps`.
    is_short = (squares == 0) | (mx.sqrt(squares) * (unit1 * unit2).squeeze(axis) < eps)
    cosine = (a * b).sum(axis) / mx.sqrt(mx.where(is_short, 1, squares))
    if eps > 0:
        cosine = mx.where(is_short, (x1 * x2).sum(axis) / eps, cosine)
    return _reduced("cosine_similarity_loss", cosine, reduction)
