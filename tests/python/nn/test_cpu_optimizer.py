"""An optimizer on the CPU: its state stays there, and its work overlaps the backward pass."""

import threading

import mlx_like.core as mx
import numpy as np
import pytest

import mlx_like.nn as nn
import mlx_like.optimizers as optim
from conftest import PATIENCE, eventually, through
from mlx_like.utils import tree_flatten, tree_map

pytestmark = pytest.mark.usefixtures("gpu")

WIDTH, LAYERS = 96, 6
# Too large for a kernel to reach across the bus.
LAYER_BYTES = 4 * WIDTH * WIDTH
# The first has a plan of its own, and a plan's second run learns what the GPU reads.
WARM_STEPS = 4
SCHEDULE = optim.join_schedules(
    [optim.linear_schedule(1e-4, 1e-3, 2), optim.cosine_decay(1e-3, 10)], [2]
)
OPTIMIZERS = {
    "SGD": lambda: optim.SGD(SCHEDULE, momentum=0.9, weight_decay=0.1),
    "RMSprop": lambda: optim.RMSprop(SCHEDULE),
    "Adagrad": lambda: optim.Adagrad(SCHEDULE),
    "AdaDelta": lambda: optim.AdaDelta(SCHEDULE),
    "Adam": lambda: optim.Adam(1e-3),
    "AdamW": lambda: optim.AdamW(SCHEDULE, bias_correction=True),
    "Adamax": lambda: optim.Adamax(SCHEDULE),
    "Lion": lambda: optim.Lion(SCHEDULE, weight_decay=0.1),
    "Adafactor": lambda: optim.Adafactor(beta_1=0.9),
    "Muon": lambda: optim.Muon(SCHEDULE, ns_steps=2),
    "MultiOptimizer": lambda: optim.MultiOptimizer(
        [optim.Adam(SCHEDULE), optim.SGD(1e-2, momentum=0.5)], [lambda path, _: "1" in path]
    ),
}


def copied():
    return mx.counters()["bytes_copied"]


def settled(weights):
    """The bytes copied, once the GPU has these weights."""
    mx.eval([weight[0, 0] + 1 for weight in weights])
    return copied()


class Training:
    """Halfway down, the backward pass goes through `on_the_way_back`."""

    def __init__(self, optimizer="AdamW", stream=mx.cpu):
        mx.random.seed(0)
        self.model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS)))
        self.x, self.y = mx.random.normal((2, 2, WIDTH))
        self.optimizer, self.stream = OPTIMIZERS[optimizer](), stream
        self.on_the_way_back = lambda cotangent: cotangent
        mx.eval(self.model.parameters(), self.x, self.y)

    @property
    def weights(self):
        return [layer.weight for layer in self.model.layers]

    def loss(self):
        marker = mx.custom_function(lambda x: x)
        marker.vjp(lambda x, cotangent, output: self.on_the_way_back(cotangent))
        x = self.x
        for number, weight in enumerate(self.weights):
            x = mx.tanh((marker(x) if number == LAYERS // 2 else x) @ weight.T)
        return mx.square(x - self.y).sum()

    def build(self):
        loss, gradients = nn.value_and_grad(self.model, self.loss)()
        with mx.stream(self.stream):
            self.optimizer.update(self.model, gradients)
        return loss, self.model.parameters(), self.optimizer.state

    def run(self, steps):
        losses = []
        for _ in range(steps):
            results = self.build()
            mx.eval(results)
            losses.append(results[0])
        return losses


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_only_gradients_and_weights_cross_the_bus_and_the_loss_is_the_gpus(name):
    expected = Training(name, mx.gpu).run(WARM_STEPS)
    training = Training(name)
    before = settled(training.weights)
    losses = training.run(WARM_STEPS)
    # The first step also downloads the weights.
    assert settled(training.weights) - before == (2 * WARM_STEPS + 1) * LAYERS * LAYER_BYTES
    before = copied()
    for _, value in tree_flatten(training.optimizer.state):
        np.array(value)
    assert copied() == before
    np.testing.assert_allclose(mx.stack(losses), mx.stack(expected), rtol=1e-4)
    assert losses[-1] < losses[0]


def test_each_parameter_is_one_kernel_between_those_of_the_backward_pass(capsys):
    training = Training()
    training.run(2)
    mx.explain(training.build())
    text = capsys.readouterr().out
    segments = [part for part in text.split("Segment") if "downloads" in part]
    assert [part.count("kernel over") for part in segments] == [1] * LAYERS
    assert text.index("downloads") < text.rindex("Device(gpu")


@pytest.mark.parametrize("state_first", [False, True])
def test_late_layers_are_updated_and_uploaded_while_the_backward_pass_is_held(gate, state_first):
    training, side = Training(), mx.new_stream(mx.gpu)

    def queue_step():
        one = mx.add(mx.ones(1, stream=side), 0, stream=side)
        mx.async_eval(one)
        training.on_the_way_back = lambda cotangent: cotangent * one
        results = training.build()
        mx.async_eval(results[::-1] if state_first else results)

    for _ in range(WARM_STEPS):
        queue_step()
    before = settled(training.weights)
    memory = mx.get_active_memory()
    gate.wait(1, side)
    queue_step()
    early, late = training.weights[: LAYERS // 2], training.weights[LAYERS // 2 :]
    assert eventually(lambda: all(weight.is_ready() for weight in late))
    assert eventually(lambda: copied() - before == 2 * len(late) * LAYER_BYTES)
    assert not any(weight.is_ready() for weight in early)
    # Their gradients and their old values have left the GPU.
    assert eventually(lambda: mx.get_active_memory() - memory < LAYER_BYTES)
    gate.signal(1)
    assert settled(training.weights) - before == 2 * LAYERS * LAYER_BYTES


def test_late_gradients_are_downloaded_while_a_host_call_holds_the_backward_pass(latch):
    training, side = Training(), mx.new_stream(mx.cpu)
    training.on_the_way_back = lambda cotangent: through(latch, cotangent, side)
    before = copied()
    mx.async_eval(training.build())
    assert latch.entered.wait(PATIENCE)
    # In the first step, each layer's weights come down with its gradient.
    assert eventually(lambda: copied() - before >= LAYERS * LAYER_BYTES)
    # The host call may yet fail, and undo their update.
    assert not any(weight.is_ready() for weight in training.weights)


def test_an_update_does_not_pass_a_host_call_on_its_own_stream(gate):
    held, x = mx.new_stream(mx.cpu), mx.ones(LAYER_BYTES)
    gate.wait(1, held)
    pending = mx.exp(mx.zeros(1, stream=held), stream=held)
    mx.async_eval(pending)
    first = mx.cumsum(x)
    second = mx.cumsum(first)
    with mx.stream(mx.cpu):
        releasing = through(lambda view: (gate.signal(1), view)[1:], second + 1)
        waiting = first + pending
    mx.async_eval(releasing, waiting)
    assert eventually(waiting.is_ready)
    assert waiting[-1].item() == LAYER_BYTES + 1


def test_a_step_is_not_held_up_by_a_later_one_that_waits_for_another_stream(gate):
    held, x = mx.new_stream(mx.gpu), mx.ones(8)
    gate.wait(1, held)
    late = mx.cumsum(x, stream=held)
    soon = mx.cumsum(x)
    free = mx.add(soon, 1, stream=mx.cpu)
    mx.async_eval(late, free, mx.add(late, 1, stream=mx.cpu))
    assert eventually(free.is_ready)


def test_of_float32_weights_on_the_host_only_the_halves_cross_the_bus():
    training = Training()
    master = training.model.parameters()
    training.model.set_dtype(mx.bfloat16)

    def step():
        gradients = nn.value_and_grad(training.model, training.loss)()[1]
        with mx.stream(mx.cpu):
            wide = tree_map(lambda g: g.astype(mx.float32), gradients)
            new = training.optimizer.apply_gradients(wide, master)
            training.model.update(tree_map(lambda p: p.astype(mx.bfloat16), new))
        del gradients, wide
        mx.eval(new, training.model.parameters(), training.optimizer.state)
        return new

    for _ in range(WARM_STEPS):
        master = step()
    before = settled(training.weights)
    step()
    assert eventually(lambda: copied() - before == LAYERS * LAYER_BYTES)
    assert settled(training.weights) - before == LAYERS * LAYER_BYTES


def test_a_half_precision_gradient_is_widened_after_it_has_crossed_the_bus(counted):
    x, weight = mx.random.normal((2, WIDTH, WIDTH)).astype(mx.bfloat16)
    weight = weight.astype(mx.float32)
    mx.eval(x, weight)
    gradient = mx.grad(lambda w: mx.square(x @ w.astype(mx.bfloat16).T).sum())
    doubled = mx.multiply(gradient(weight), 2, stream=mx.cpu)
    assert counted(doubled)["bytes_copied"] == LAYER_BYTES // 2
    np.testing.assert_array_equal(doubled, gradient(weight) * 2)


def test_an_update_that_is_evaluated_apart_from_its_gradients_is_uploaded_at_once():
    training = Training()

    def step():
        gradients = nn.value_and_grad(training.model, training.loss)()[1]
        mx.eval(gradients)
        with mx.stream(mx.cpu):
            training.optimizer.update(training.model, gradients)
        mx.eval(training.model.parameters(), training.optimizer.state)

    for _ in range(WARM_STEPS):
        step()
    before = settled(training.weights)
    step()
    assert eventually(lambda: copied() - before == 2 * LAYERS * LAYER_BYTES)


@pytest.mark.parametrize("period", [2, 5, 40])
def test_a_value_that_the_gpu_reads_now_and_then_wastes_one_upload(period):
    x = mx.array(np.zeros((WIDTH, WIDTH), np.float32))
    # A stream of its own gives it a plan without a history.
    stream, reads = mx.new_stream(mx.cpu), 0
    before = copied()
    for step in range(41):
        x = mx.add(x, 1, stream=stream)
        mx.eval(x)
        if step % period == 0:
            settled([x])
            reads += 1
    assert copied() - before == (reads + 1) * LAYER_BYTES


class Backlogged(Training):
    """The last layer's update is so long that all the other gradients arrive meanwhile.

    The forward pass takes several segments, and each layer's update waits for a gate.
    """

    def __init__(self, gates):
        super().__init__("Adam")
        self.model.layers[-1] = nn.Linear(WIDTH, 100 * WIDTH, bias=False)
        self.optimizer.init(self.model.trainable_parameters())
        mx.eval(self.model.parameters(), self.optimizer.state)
        for gate, state in zip(gates, self.optimizer.state["layers"], strict=True):
            held = mx.new_stream(mx.cpu)
            gate.wait(1, held)
            state["weight"]["m"] = mx.add(state["weight"]["m"], 0, stream=held)
            mx.async_eval(state["weight"]["m"])

    def loss(self):
        marker = mx.custom_function(lambda x: x)
        marker.vjp(lambda x, cotangent, output: self.on_the_way_back(cotangent))
        x = mx.broadcast_to(self.x[0], (1 << 17, WIDTH)) + mx.arange(1 << 17)[:, None] % 2
        for number, weight in enumerate(self.weights[:-1]):
            x = mx.maximum((marker(x) if number == LAYERS // 2 else x) @ weight.T, 0)
        return mx.square(x.mean(0) @ self.weights[-1].T).sum()


@pytest.fixture
def gates():
    events = [mx.Event() for _ in range(LAYERS)]
    yield events
    for event in events:
        event.signal(1)


def assert_updated_in_order(layers, training, gates):
    """An update that came earlier than its turn would hold up the one whose gate is opened."""
    for layer in layers:
        weight = training.weights[layer]
        assert not weight.is_ready()
        gates[layer].signal(1)
        assert eventually(weight.is_ready)


def test_waiting_updates_run_as_the_next_forward_pass_needs_them(gates):
    training = Backlogged(gates)
    mx.async_eval(training.build())
    assert_updated_in_order([5, 0, 1], training, gates)
    early = training.x @ training.weights[0].T @ training.weights[1].T
    mx.async_eval(early)
    assert eventually(early.is_ready)
    assert_updated_in_order([2, 3, 4], training, gates)


def test_updates_that_the_caller_waits_for_run_as_their_gradients_arrive(gates):
    training = Backlogged(gates)
    threading.Thread(target=mx.eval, args=[training.build()]).start()
    assert_updated_in_order([5, 4, 3, 2, 1, 0], training, gates)


def test_no_update_is_put_behind_a_part_of_the_backward_pass_that_is_held(gates, gate):
    training, side = Backlogged(gates), mx.new_stream(mx.gpu)
    gate.wait(1, side)
    one = mx.add(mx.ones(1, stream=side), 0, stream=side)
    mx.async_eval(one)
    training.on_the_way_back = lambda cotangent: cotangent * one
    mx.async_eval(training.build())
    assert_updated_in_order([5, 4, 3], training, gates)
    gate.signal(1)
    for layer in range(3):
        gates[layer].signal(1)
    mx.eval(training.weights)
