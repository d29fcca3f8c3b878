"""Optimizers and schedules, against their formulas in NumPy."""

import collections

import mlx_like.core as mx
import numpy as np
import pytest

import mlx_like.nn as nn
import mlx_like.optimizers as optim
from mlx_like.utils import tree_flatten, tree_map, tree_unflatten

# A rule takes (gradient, parameter, state, step from 1), and gives the step at a rate of 1.


def average(s, name, kept, value):
    s[name] = kept * s[name] + (1 - kept) * value
    return s[name]


def nesterov(g, p, s, t):
    s["v"] = 0.9 * s["v"] + g + 0.1 * p
    return g + 0.1 * p + 0.9 * s["v"]


def adagrad(g, p, s, t):
    s["v"] += g * g
    return g / np.sqrt(s["v"])


def adadelta(g, p, s, t):
    change = g * np.sqrt((s["u"] + 1e-6) / (average(s, "v", 0.9, g * g) + 1e-6))
    average(s, "u", 0.9, change**2)
    return change


def adam(g, p, s, t):
    return average(s, "m", 0.9, g) / np.sqrt(average(s, "v", 0.999, g * g))


def adamw(g, p, s, t):
    return adam(g, p, s, t) * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) + 0.2 * p


def adamax(g, p, s, t):
    s["v"] = np.maximum(0.999 * s["v"], abs(g))
    return average(s, "m", 0.9, g) / s["v"]


def lion(g, p, s, t):
    direction = np.sign(0.9 * s["m"] + 0.1 * g)
    average(s, "m", 0.99, g)
    return direction + 0.2 * p


def adafactor(g, p, s, t):
    squares = average(s, "v", 1 - t**-0.8, g * g)
    change = g / np.sqrt(np.outer(squares.mean(1), squares.mean(0)) / squares.mean())
    return change / max(1, np.sqrt(np.mean(change**2))) * np.sqrt(np.mean(p**2))


def muon(g, p, s, t):
    g = g + 0.01 * p
    u, values, v = np.linalg.svd(0.05 * g + 0.95 * average(s, "v", 0.95, g), full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return u * values @ v * np.sqrt(4 / 3)


RULES = {
    "SGD(0.1)": lambda g, p, s, t: g,
    "SGD(0.1, 0.9, dampening=0.1)": lambda g, p, s, t: 9 * average(s, "v", 0.9, g),
    "SGD(0.1, 0.9, 0.1, nesterov=True)": nesterov,
    "RMSprop(0.1)": lambda g, p, s, t: g / np.sqrt(average(s, "v", 0.99, g * g)),
    "Adagrad(0.1)": adagrad,
    "AdaDelta(0.1)": adadelta,
    "Adam(0.1)": adam,
    "AdamW(0.1, weight_decay=0.2, bias_correction=True)": adamw,
    "Adamax(0.1)": adamax,
    "Lion(0.1, weight_decay=0.2)": lion,
    "Adafactor(0.1, relative_step=False)": adafactor,
    "Muon(0.1)": muon,
}


def made(source):
    return eval(source, vars(optim).copy())


@pytest.mark.parametrize("source", RULES)
def test_an_optimizer_follows_its_formula(device, source):
    rng, state = np.random.default_rng(0), collections.defaultdict(float)
    expected = rng.normal(size=(4, 3))
    optimizer, tree = made(source), {"w": [mx.array(expected)]}
    for step in (1, 2, 3):
        gradient = rng.normal(size=(4, 3))
        expected = expected - 0.1 * RULES[source](gradient, expected, state, step)
        tree = optimizer.apply_gradients({"w": [mx.array(gradient)]}, tree)
        mx.eval(tree, optimizer.state)
    np.testing.assert_allclose(np.array(tree["w"][0]), expected, atol=1e-4)
    assert optimizer.step.item() == 3


@pytest.mark.parametrize("source", RULES)
@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16], ids=str)
def test_half_parameters_stay_half_and_only_bfloat16_momentum_does_too(source, dtype):
    optimizer, tree = made(source), {"w": mx.ones((2, 2), dtype)}
    optimizer.init(tree)
    first = tree_map(lambda x: x.dtype, optimizer.state["w"])
    assert optimizer.apply_gradients(tree, tree)["w"].dtype == dtype
    for name, average in optimizer.state["w"].items():
        is_momentum = name == "m" or source.startswith(("SGD", "Muon"))
        stays = (is_momentum and dtype == mx.bfloat16) or source == "SGD(0.1)"
        assert average.dtype == first[name] == (dtype if stays else mx.float32)


@pytest.mark.parametrize(
    ("source", "rates"),
    [
        ("exponential_decay(8, 0.5)", [8, 4, 2, 1]),
        ("step_decay(8, 0.5, 2)", [8, 8, 4, 4]),
        ("cosine_decay(8, 2, 2)", [8, 5, 2, 2]),
        ("linear_schedule(0, 8, 2)", [0, 4, 8, 8]),
        (
            "join_schedules([linear_schedule(0, 8, 2), exponential_decay(6, 0.5)], [2])",
            [0, 4, 6, 3],
        ),
    ],
)
def test_a_schedule_sets_the_rate_of_each_step(device, source, rates):
    optimizer = optim.SGD(made(source))
    steps = [optimizer.apply_gradients({"w": mx.array(-1.0)}, {"w": mx.array(0.0)}) for _ in rates]
    assert [step["w"].item() for step in steps] == pytest.approx(rates, abs=1e-5)


def small_model():
    mx.random.seed(0)
    return nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1), nn.Tanh())


def train(model, optimizer, steps=1):
    x = mx.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    y = mx.array([[0.0], [0.5], [0.5], [0]])
    for _ in range(steps):
        loss, gradients = nn.value_and_grad(model, lambda: nn.losses.mse_loss(model(x), y))()
        optimizer.update(model, gradients)
        mx.eval(loss, model.state, optimizer.state)
    return loss.item()


def test_a_model_learns(device):
    assert train(small_model(), optim.Adam(0.03, bias_correction=True), 100) < 1e-3


@pytest.mark.parametrize("scheduled", [True, False])
def test_a_new_learning_rate_needs_no_new_plan(device, scheduled):
    model = small_model()
    optimizer = optim.AdamW(optim.cosine_decay(0.1, 9) if scheduled else 0.1, bias_correction=True)
    for step in range(8):
        if step == 3:
            before = mx.counters()["plan_misses"]
        if not scheduled:
            optimizer.learning_rate = 0.1 / (step + 1)
        train(model, optimizer)
    assert mx.counters()["plan_misses"] == before


@pytest.mark.parametrize(
    "source",
    [
        "AdamW(cosine_decay(0.1, 9), bias_correction=True)",
        "MultiOptimizer([Muon(0.1), Adam(0.1)], [lambda path, x: x.ndim == 2])",
    ],
)
def test_a_flattened_state_resumes_to_the_same_loss(device, source):
    expected = train(small_model(), made(source), 6)
    model, first, second = small_model(), made(source), made(source)
    train(model, first, 3)
    second.state = tree_unflatten(tree_flatten(first.state))
    assert train(model, second, 3) == expected


def test_a_parameter_that_is_unfrozen_later_is_trained():
    model, optimizer = small_model().freeze(keys="bias"), optim.Adam(0.1)
    start = model.layers[0].bias.tolist()
    train(model, optimizer)
    assert model.layers[0].bias.tolist() == start
    train(model.unfreeze(), optimizer)
    assert model.layers[0].bias.tolist() != start


def test_each_parameter_goes_to_the_first_optimizer_that_takes_it():
    optimizer = optim.MultiOptimizer(
        [optim.SGD(1.0), optim.SGD(2.0), optim.SGD(3.0)],
        [lambda path, _: path == "a.1", lambda path, _: path == "nothing"],
    )
    tree = {"a": [mx.array(1.0), mx.array(1.0)]}
    assert tree_map(float, optimizer.apply_gradients(tree, tree)) == {"a": [-2, 0]}


def test_gradients_are_clipped_by_their_joint_norm(device):
    gradients = [mx.array([300.0], mx.float16), {"b": mx.array([400.0], mx.float16)}]
    clipped, norm = optim.clip_grad_norm(gradients, 5)
    assert (norm.dtype, norm.item(), clipped[0].dtype) == (mx.float32, 500, mx.float16)
    assert [clipped[0].item(), clipped[1]["b"].item()] == pytest.approx([3, 4], rel=1e-3)
    assert optim.clip_grad_norm(gradients, 1000)[0][0].item() == 300


@pytest.mark.parametrize(
    "source",
    ["Adam(1, [1, 0.9])", "RMSprop(1, eps=0)", "SGD(1, nesterov=True)", "cosine_decay(1, 0)"],
)
def test_a_bad_setting_is_refused_by_name(source):
    with pytest.raises(ValueError, match=rf"^\[{source.partition('(')[0]}\]"):
        made(source)
