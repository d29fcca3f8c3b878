"""Every activation, elementwise op, reduction, norm, loss and optimizer, beside float64.

The names come from the modules. One that needs other inputs than the usual has an entry here.
"""

import inspect
import re
from pathlib import Path

import mlx_like.core as mx
import numpy as np
import pytest

import mlx_like.nn as nn
import mlx_like.optimizers as optim
from mlx_like.nn.layers import activations, normalization
from sweeping import (
    FORMATS,
    NOISE,
    ROW,
    UNDERFLOW,
    Case,
    check,
    finite_values,
    pairs,
    rounded,
    rows,
)

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.parametrize("dtype", FORMATS, ids=str)]

# The limits of the arithmetic itself.

# float32 must hold each partial result of a sum, and an optimizer's state each square.
SUMMABLE = 2.0**124
SQUARABLE = 2.0**60
# The probabilities are summed to 1 in float32, so a logarithm of one is exact only to that.
PROBABILITY = {"value_floor": NOISE, "slope_floor": NOISE}


def defined_in(module, kind):
    members = inspect.getmembers(module, kind)
    return [name for name, x in members if x.__module__ == module.__name__ and name[0] != "_"]


def masked(logits):
    """With -inf for some, but never for the first of a row."""
    hidden = np.random.default_rng(0).random(logits.shape) < 0.1
    return np.where(hidden & (np.arange(ROW) > 0), -np.inf, logits)


def drawn(choices, like):
    return np.random.default_rng(1).choice(choices, like.shape)


@pytest.mark.parametrize("name", defined_in(activations, inspect.isfunction))
def test_an_activation(name, dtype):
    function = getattr(nn, name)
    x = np.append(finite_values(dtype), [np.inf, -np.inf])
    if name == "glu":
        case = Case(lambda a, b: nn.glu(mx.stack([a, b], -1))[:, 0], pairs(dtype), (0, 1))
        # The gate underflows before the product does.
        case.value_floor = case.slope_floor = UNDERFLOW * abs(case.inputs[0])
    elif name == "prelu":
        case = Case(function, [x, drawn([0.25, -1.0, 3.0], x)])
    elif "axis" in inspect.signature(function).parameters:
        logits = masked(rows(dtype)) * (-1 if name == "softmin" else 1)
        case = Case(function, [logits], slope_floor=NOISE)
        case.value_floor = NOISE if name == "log_softmax" else 0
    else:
        case = Case(function, [x])
    check(case, dtype)


TABLE = (Path(__file__).parents[3] / "mlx_like/base/elementwise.def").read_text()
OPS = dict(re.findall(r"(?m)^MLX_LIKE_\w*OP\((\w+), +(\d), (?:floating|inexact), +same", TABLE))


@pytest.mark.parametrize("name", [*OPS, "power"])
def test_an_elementwise_op(name, dtype):
    if name == "power":
        x = finite_values(dtype)
        case = Case(mx.power, [x, drawn([-2.5, -1.0, 0.0, 0.5, 1.0, 1.5, 4.0], x)], (0, 1))
    elif OPS[name] == "2":
        case = Case(getattr(mx, name), pairs(dtype), (0, 1))
    else:
        case = Case(getattr(mx, name), [np.append(finite_values(dtype), [np.inf, -np.inf])])
    case.may_be_nan = True
    check(case, dtype)


REDUCTIONS = {
    name: function
    for name, function in vars(mx).items()
    if inspect.isroutine(function) and "keepdims" in function.__doc__.partition("\n")[0]
} | {
    f"norm {order}": lambda x, axis, order=order: mx.linalg.norm(x, order, axis)
    for order in (None, 1, 3, 40, np.inf)
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction(name, dtype):
    x = rows(dtype, limit=SUMMABLE if name == "sum" else np.inf)
    if name == "prod":
        # So must a partial product.
        x = x[((abs(x) < 2.0**15) & (abs(x) > 2.0**-15) | (x == 0)).all(1)]
    case = Case(lambda x: REDUCTIONS[name](x, axis=-1), [x])
    if name == "minmax":
        case.function = lambda x: mx.stack(mx.minmax(x, axis=-1), -1)
    if name.startswith("norm"):
        # The cotangent is scaled to the size of the row and back, through subnormals if it has any.
        case.slope_floor = 2.0**-146 / (abs(x).max(1, keepdims=True) + 2.0**-149)
    if name == "logsumexp":
        case.inputs, case.value_floor = [np.vstack([masked(x), np.full(ROW, -np.inf)])], NOISE
    check(case, dtype)


@pytest.mark.parametrize("name", defined_in(normalization, inspect.isclass))
def test_a_norm_layer(name, dtype):
    def normalised(x):
        layer = {
            "BatchNorm": lambda: nn.BatchNorm(len(x), track_running_stats=False),
            "GroupNorm": lambda: nn.GroupNorm(1, ROW),
            "InstanceNorm": lambda: nn.InstanceNorm(1, affine=True),
        }.get(name, lambda: getattr(nn, name)(ROW))()
        layer.apply(lambda p: (p + 0.5).astype(x.dtype))
        if name == "BatchNorm":
            return layer(x.T).T
        return layer(x[..., None])[..., 0] if name == "InstanceNorm" else layer(x)

    x = rows(dtype)
    # A slope is a difference of terms, each of them a cotangent over the deviation.
    terms = 1 / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    # The mean is rounded to float32, which shifts all the standardised values alike.
    shift = NOISE * abs(x.mean(1, keepdims=True)) * terms
    check(Case(normalised, [x], slope_floor=(NOISE + shift) * terms), dtype)


def loss_cases(name, dtype):
    loss = getattr(nn.losses, name)

    def separate(**options):
        return lambda *inputs: loss(*inputs, reduction="none", **options)

    a, b = pairs(dtype)
    x, y = rows(dtype), rows(dtype, seed=1)
    if name in ("cross_entropy", "nll_loss"):
        yield Case(loss, [masked(x), np.zeros(len(x), np.int32)], **PROBABILITY)
    if name == "cross_entropy":
        shares = np.where(np.isinf(masked(x)), 0, drawn([0, 0.125, 0.25], x))
        yield Case(loss, [masked(x / 4), shares], **PROBABILITY)
        yield Case(separate(label_smoothing=0.1), [x / 64, drawn(ROW, x[:, 0])], **PROBABILITY)
    elif name == "binary_cross_entropy":
        yield Case(separate(), [a, drawn([0, 1, 0.25], a)], (0, 1))
        yield Case(separate(), [np.array([np.inf, -np.inf]), np.array([1.0, 0.0])])
        p = a[(a >= 0) & (a <= 1)]
        yield Case(separate(with_logits=False), [p, drawn([0, 1, 0.25], p)])
    elif name == "gaussian_nll_loss":
        yield Case(separate(), [a, b, abs(drawn(a, a))])
        # The slope for the variance passes through that for its root, which must be in range too.
        kept = abs(a - b) < 2.0**40
        yield Case(separate(), [a[kept], b[kept], abs(drawn(a, a))[kept]], (2,))
    elif name == "kl_div_loss":
        # A probability underflows before its product does.
        lost = UNDERFLOW * abs(x)
        yield Case(loss, [-abs(x) / ROW, masked(-abs(y))], (0, 1), lost.sum(1), lost)
    elif name == "hinge_loss":
        yield Case(loss, [a, drawn([-1.0, 1.0], a)])
    elif name == "margin_ranking_loss":
        yield Case(loss, [a, b, drawn([-1.0, 1.0], a)], (0, 1))
    elif name == "triplet_loss":
        x = rows(dtype, limit=SUMMABLE)
        # It is a difference of two distances, and a slope is one of two directions.
        inputs = [x, -np.roll(x, 1, 1), np.roll(x, 2, 1) / 2]
        yield Case(loss, inputs, (0, 1, 2), NOISE * abs(x).sum(1), NOISE)
    elif name == "cosine_similarity_loss":
        # Products underflow before `eps` divides them, and a slope is a difference of directions.
        yield Case(
            loss, [x, y], (0,), UNDERFLOW / 1e-8, NOISE / (abs(x).max(1)[:, None] + UNDERFLOW)
        )
        yield Case(loss, [x, x], (), UNDERFLOW / 1e-8)
    elif name != "nll_loss":
        yield Case(separate(), [a, b], (0, 1))


@pytest.mark.parametrize("name", nn.losses.__all__)
def test_a_loss(name, dtype):
    for case in loss_cases(name, dtype):
        case.inputs = [
            np.where(np.isinf(x), x, rounded(x, dtype)) if x.dtype == np.float64 else x
            for x in case.inputs
        ]
        check(case, dtype)


OPTIONS = {
    "SGD": {"momentum": 0.9, "weight_decay": 0.1},
    "AdamW": {"bias_correction": True},
    "Adafactor": {"beta_1": 0.9},
}


@pytest.mark.parametrize("name", defined_in(optim.optimizers, inspect.isclass))
def test_an_optimizer(name, dtype):
    def two_steps(weights, gradient):
        optimizer = getattr(optim, name)(2.0**-6, **OPTIONS.get(name, {}))
        for _ in range(2):
            new = optimizer.apply_gradients({"w": gradient}, {"w": weights})["w"]
        return new

    # The state holds the squares in float32.
    gradient = finite_values(dtype)[abs(finite_values(dtype)) < SQUARABLE]
    weights = drawn([0.0, 1.0], gradient)
    # An average underflows before `eps` divides it, and a step may cancel the weight.
    floor = UNDERFLOW / 1e-8 + weights * 2.0 ** -FORMATS[dtype][0]
    check(Case(two_steps, [weights, gradient], (), floor), dtype)


def test_clipping(dtype):
    clipped = mx.vmap(lambda g: optim.clip_grad_norm([g], 1.0)[0][0])
    check(Case(clipped, [rows(dtype)], ()), dtype)
