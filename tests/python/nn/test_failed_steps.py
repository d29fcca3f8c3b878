"""A training step that fails raises once, and leaves the weights and the optimizer as they were."""

import contextlib
from functools import partial

import mlx_like.core as mx
import numpy as np
import pytest

import mlx_like.nn as nn
import mlx_like.optimizers as optim
from conftest import eventually, through
from mlx_like.utils import tree_flatten, tree_map

VOCABULARY, WIDTH, ROWS = 11, 72, 5
GOOD = [1, 2, 3, 4, 5]
SCHEDULE = optim.cosine_decay(1e-2, 10)
OPTIMIZERS = {
    "SGD": lambda: optim.SGD(1e-2),
    "AdamW": lambda: optim.AdamW(SCHEDULE, bias_correction=True),
    "Adafactor": lambda: optim.Adafactor(beta_1=0.9),
    "Muon": lambda: optim.Muon(SCHEDULE, ns_steps=2),
    "MultiOptimizer": lambda: optim.MultiOptimizer(
        [optim.Adam(SCHEDULE), optim.SGD(1e-2, momentum=0.5)], [lambda path, _: "apart" in path]
    ),
}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        # Its gradient depends on no index.
        self.apart = mx.ones(3)
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.hidden, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, VOCABULARY)
        self.activation = mx.tanh

    def __call__(self, ids, labels):
        logits = self.head(self.activation(self.hidden(self.embedding(ids))))
        return nn.losses.cross_entropy(logits, labels).mean() + mx.square(self.apart).sum()


class Training:
    def __init__(self, optimizer="AdamW", how="plain"):
        mx.random.seed(0)
        self.model, self.optimizer = Model(), OPTIMIZERS[optimizer]()
        self.on_cpu = how == "cpu"
        self.state = [self.model.state, self.optimizer.state]
        compiler = partial(mx.compile, inputs=self.state, outputs=self.state)
        self._step = compiler(self._update) if how == "compiled" else self._update

    def _update(self, ids, labels):
        loss, gradients = nn.value_and_grad(self.model, self.model)(ids, labels)
        with mx.stream(mx.cpu) if self.on_cpu else contextlib.nullcontext():
            self.optimizer.update(self.model, gradients)
        return loss

    def step(self, ids=GOOD, labels=GOOD):
        return self._step(mx.array(ids), mx.array(labels))

    def run(self, steps):
        for _ in range(steps):
            mx.eval(self.step(), self.state)
        return self


def values(tree):
    return {path: np.array(leaf.astype(mx.float32)) for path, leaf in tree_flatten(tree)}


def assert_same(tree, expected):
    np.testing.assert_equal(values(tree), values(expected))


BAD = {"id": {"ids": [1, 2, 99, 4, 5]}, "label": {"labels": [1, 2, -100, 4, 5]}}
HOWS = ["plain", "compiled", "cpu"]


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("bad", BAD)
def test_training_goes_on_as_if_the_step_had_not_been(device, bad, name, how, tmp_path):
    training, clean = Training(name, how).run(2), Training(name, how).run(2)
    with pytest.raises(IndexError, match=r"Index (99|-100) is out of range"):
        mx.eval(training.step(**BAD[bad]), training.state)
    training.model.save_weights(str(tmp_path / "model.npz"))
    assert_same(training.state, clean.state)
    assert_same(training.run(2).state, clean.run(2).state)
    mx.synchronize()
    mx.synchronize(mx.cpu)


@pytest.mark.parametrize("how", HOWS)
def test_the_first_step_may_fail(device, how):
    training = Training(how=how)
    with pytest.raises(IndexError):
        mx.eval(training.step(**BAD["id"]), training.state)
    assert training.optimizer.step.item() == 0
    assert_same(training.run(2).state, Training(how=how).run(2).state)


@pytest.mark.parametrize("bad", BAD)
def test_the_failure_is_raised_although_the_loss_is_dropped(device, bad):
    training = Training().run(1)
    training.step(**BAD[bad])
    with pytest.raises(IndexError):
        mx.eval(training.model.parameters())
    assert_same(training.state, Training().run(1).state)


@pytest.mark.parametrize("bad", BAD)
@pytest.mark.parametrize("queued", [False, True])
def test_reading_the_loss_first_is_the_one_time_that_it_is_raised(device, bad, queued):
    training = Training().run(1)
    loss = training.step(**BAD[bad])
    if queued:
        mx.async_eval(loss, training.state)
    with pytest.raises(IndexError):
        loss.item()
    assert_same(training.state, Training().run(1).state)


@pytest.mark.parametrize("how", HOWS)
def test_steps_that_were_queued_behind_the_failure_count(device, gate, how):
    training = Training(how=how).run(1)
    gate.wait(1, device)
    for batch in ({}, BAD["label"], {}, {}):
        loss = training.step(**batch)
        mx.async_eval(loss, training.state)
    gate.signal(1)
    # Nobody has read the failed step's own loss.
    with pytest.raises(IndexError):
        loss.item()
    assert np.isfinite(loss.item())
    assert_same(training.state, Training(how=how).run(4).state)


@pytest.mark.parametrize("how", ["plain", "cpu"])
def test_several_steps_in_one_evaluation_fail_one_by_one(device, how):
    training = Training(how=how).run(1)
    for batch in ({}, BAD["id"], {}):
        training.step(**batch)
    with pytest.raises(IndexError):
        mx.eval(training.state)
    expected = values(Training(how=how).run(3).state)
    for path, value in values(training.state).items():
        np.testing.assert_allclose(value, expected[path], rtol=1e-4, atol=1e-6)


def test_a_step_is_rolled_back_in_the_debug_mode(device):
    training = Training().run(1)
    mx.set_debug()
    try:
        with pytest.raises(IndexError, match="gather at"):
            mx.eval(training.step(**BAD["label"]), training.state)
    finally:
        mx.set_debug(False)
    assert_same(training.state, Training().run(1).state)


@pytest.mark.parametrize("how", ["plain", "cpu"])
def test_a_step_whose_gradient_recomputes_its_indices_is_rolled_back(device, how):
    def trained(*batches):
        training = Training(how=how)
        model = training.model
        recomputed = nn.utils.checkpoint(model)
        for ids in batches:
            gradients = nn.value_and_grad(model, recomputed)(mx.array(ids), mx.array(GOOD))[1]
            with mx.stream(mx.cpu if training.on_cpu else device):
                training.optimizer.update(model, gradients)
            with contextlib.suppress(IndexError):
                mx.eval(training.state)
        return training.state

    assert_same(trained(GOOD, BAD["id"]["ids"], GOOD), trained(GOOD, GOOD))


def test_spilled_weights_are_rolled_back(gpu):
    training, spilled = Training().run(1), mx.counters()["bytes_spilled"]
    limit = mx.set_memory_limit(9 << 15)
    try:
        ballast = [mx.arange(1 << 13) + i for i in range(20)]
        for array in ballast:
            mx.eval(array)
        with pytest.raises(IndexError):
            mx.eval(training.step(**BAD["id"]), training.state)
    finally:
        mx.set_memory_limit(limit)
    assert mx.counters()["bytes_spilled"] > spilled
    assert_same(training.state, Training().run(1).state)


def test_synchronize_raises_it_if_nobody_else_has(device):
    training = Training().run(1)
    mx.async_eval(training.step(**BAD["id"]), training.state)
    with pytest.raises(IndexError):
        mx.synchronize()
    assert_same(training.state, Training().run(1).state)


@pytest.mark.parametrize("how", ["plain", "cpu"])
def test_a_batch_whose_host_call_raises_is_skipped(device, how):
    def load(_):
        raise OSError("no such batch")

    training = Training(how=how).run(1)
    mx.eval(earlier := tree_map(lambda x: x + 0, training.state[1]))
    with pytest.raises(OSError, match="no such batch"):
        mx.eval(training.step(ids=through(load, mx.array(GOOD))), training.state)
    assert_same(training.optimizer.state, earlier)
    assert_same(training.state, Training(how=how).run(1).state)


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("order", [1, -1])
def test_a_host_call_that_raises_in_the_backward_pass_undoes_the_late_layers(
    device, name, how, order
):
    def watched(failures):
        def hook(cotangent):
            if failures.pop(0):
                raise OSError("no room for the log")
            return cotangent

        training, marker = Training(name, how), mx.custom_function(lambda x: x)
        marker.vjp(lambda x, cotangent, output: through(hook, cotangent, side))
        training.model.activation = lambda x: marker(mx.tanh(x))
        return training

    side = mx.new_stream(mx.cpu)
    training, clean = watched([False, True, False]).run(1), watched([False] * 2).run(1)
    training.step()
    with pytest.raises(OSError, match="no room"):
        mx.eval([leaf for _, leaf in tree_flatten(training.state)][::order])
    assert_same(training.state, clean.state)
    assert_same(training.run(1).state, clean.run(1).state)


def test_a_host_call_that_the_update_does_not_need_neither_holds_nor_undoes_it(device, latch):
    def log(loss):
        latch(loss)
        raise OSError("no room for the log")

    training = Training().run(1)
    logged = through(log, training.step(), mx.new_stream(mx.cpu))
    mx.async_eval(logged, training.state)
    assert eventually(training.optimizer.step.is_ready)
    latch.opened.set()
    with pytest.raises(OSError, match="no room"):
        mx.eval(logged)
    assert_same(training.state, Training().run(2).state)


@pytest.fixture(params=["exported", "foreign"])
def shared_stream(request, gpu):
    """A stream that another framework shares, as the default one."""
    stream = mx.new_stream(gpu)
    if request.param == "exported":
        stream.__cuda_stream__()
    with mx.stream(stream) if request.param == "exported" else mx.cuda.use_raw_stream(0, 0):
        yield mx.default_stream(gpu)


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("bad", BAD)
def test_a_step_on_a_shared_stream_is_rolled_back(shared_stream, bad, how):
    training, clean = Training(how=how).run(2), Training(how=how).run(2)
    with pytest.raises(IndexError):
        mx.eval(training.step(**BAD[bad]), training.state)
    assert_same(training.state, clean.state)
    assert_same(training.run(1).state, clean.run(1).state)


def test_queueing_a_step_on_a_shared_stream_does_not_wait_for_its_device(shared_stream, gate):
    training = Training().run(3)
    gate.wait(1, shared_stream)
    mx.async_eval(training.step(), training.state)
    gate.signal(1)
    assert_same(training.state, Training().run(4).state)


@pytest.mark.parametrize("how", ["plain", "compiled"])
@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("bad", BAD)
def test_a_step_that_is_queued_on_a_parked_stream_is_rolled_back(
    shared_stream, gate, bad, name, how
):
    training = Training(name, how)
    for _ in range(6):  # Its kernels are loaded, and its graphs made, before the stream parks.
        mx.async_eval(training.step(), training.state)
    mx.synchronize()
    gate.wait(1, shared_stream)
    for batch in ({}, BAD[bad], {}):
        mx.async_eval(training.step(**batch), training.state)
    gate.signal(1)
    with pytest.raises(IndexError, match=r"Index (99|-100) is out of range"):
        mx.eval(training.state)
    assert_same(training.state, Training(name, how).run(8).state)


@pytest.mark.parametrize("where", ["the same stream", "another stream", "the cpu"])
@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("row", [0, 1])
def test_a_queued_step_heeds_the_checks_of_an_earlier_evaluation(
    shared_stream, gate, where, is_known, row
):
    other = mx.new_stream(mx.cpu if where == "the cpu" else shared_stream.device)
    source = shared_stream if where == "the same stream" else other
    batches = mx.array([GOOD])

    def queue_step(training, row):
        mx.async_eval(ids := mx.take(batches, mx.array([row]), 0, stream=source))
        if is_known:
            with contextlib.suppress(IndexError):
                mx.eval(ids)
        mx.async_eval(training.step(ids.reshape(-1, stream=source)), training.state)

    training = Training().run(2)
    queue_step(training, 0)
    if source == shared_stream and not is_known:
        gate.wait(1, source)
    queue_step(training, row)
    gate.signal(1)
    with pytest.raises(IndexError) if row and not is_known else contextlib.nullcontext():
        mx.eval(training.state)
    assert_same(training.state, Training().run(4 - row).state)


def test_a_step_that_the_end_of_a_scope_submits_is_rolled_back(gpu):
    training = Training().run(1)
    with mx.cuda.use_raw_stream(0, 0):
        training.step(**BAD["label"])
    with pytest.raises(IndexError):
        mx.eval(training.state)
    assert_same(training.state, Training().run(1).state)


@pytest.mark.parametrize("dtype", [mx.uint8, mx.bfloat16, mx.float64], ids=str)
def test_a_queued_step_puts_back_a_slice_from_the_host_that_it_never_read(shared_stream, dtype):
    class Replacing(optim.Optimizer):
        def init_single(self, parameter, state):
            pass

        def apply_single(self, gradient, parameter, state):
            return gradient

    count = 100_003
    earlier = mx.array(np.arange(count + 1) % 100, dtype)
    mx.eval(earlier := earlier[1:])
    new = mx.ones((1, count), dtype)[mx.array(1)]
    mx.async_eval(kept := Replacing().apply_gradients({"w": new}, {"w": earlier})["w"])
    with pytest.raises(IndexError):
        mx.eval(kept)
    assert mx.array_equal(kept, earlier)


def test_what_is_made_of_the_new_weights_is_made_of_the_kept_ones(device):
    training = Training().run(1)
    expected = tree_map(lambda w: w.astype(mx.bfloat16), training.model.parameters())
    mx.eval(expected)
    gradients = nn.value_and_grad(training.model, training.model)(
        mx.array(GOOD), mx.array(BAD["label"]["labels"])
    )[1]
    with mx.stream(mx.cpu):
        weights = training.optimizer.apply_gradients(gradients, training.model)
        halves = tree_map(lambda w: w.astype(mx.bfloat16), weights)
    del gradients, weights
    with pytest.raises(IndexError):
        mx.eval(halves)
    assert_same(halves, expected)


def test_a_lookup_from_before_a_step_may_meet_the_new_weights(device):
    table, w = mx.arange(3.0), mx.ones(2)

    def both(ids, step_ids):
        looked_up = table[mx.array(ids)]
        new = optim.SGD(1.0).apply_gradients({"w": table[mx.array(step_ids)]}, {"w": w})["w"]
        return looked_up + new, new

    assert both([2, 0], [1, 2])[0].tolist() == [2, -1]
    total, new = both([3, 0], [1, 2])
    with pytest.raises(IndexError):
        mx.eval(total)
    assert new.tolist() == [0, -1]
    total, _ = both([2, 0], [1, 3])
    with pytest.raises(IndexError):
        mx.eval(total)
    assert total.tolist() == [3, 1]


def test_an_optimizer_that_assigns_in_place_is_rolled_back_too(device):
    class InPlace(optim.Optimizer):
        def init_single(self, parameter, state):
            state["sums"] = [mx.zeros_like(parameter)]

        def apply_single(self, gradient, parameter, state):
            state["sums"][0] += gradient
            parameter -= state["sums"][0]
            return parameter

    optimizer, table = InPlace(), mx.arange(3.0)
    weights = optimizer.apply_gradients({"w": (table[mx.array([1, 2])],)}, {"w": (mx.ones(2),)})
    weights = optimizer.apply_gradients({"w": (table[mx.array([1, 3])],)}, weights)
    with pytest.raises(IndexError):
        mx.eval(weights)
    assert weights["w"][0].tolist() == [0, -1]


def test_a_failed_batch_leaves_the_running_statistics(device):
    norm, table = nn.BatchNorm(1, momentum=0.5), mx.arange(3.0)[:, None]
    mx.eval(norm(table[mx.array([0, 2])]), norm.state)
    with pytest.raises(IndexError):
        mx.eval(norm(table[mx.array([0, 3])]), norm.state)
    assert (norm.running_mean.item(), norm.running_var.item()) == (0.5, 1.5)


@contextlib.contextmanager
def room_for(size):
    mx.synchronize()
    mx.clear_cache()
    spilling, limit = mx.set_spilling(False), mx.set_memory_limit(mx.get_active_memory() + size)
    try:
        yield
    finally:
        mx.set_memory_limit(limit)
        mx.set_spilling(spilling)


@pytest.mark.parametrize("room", [0, 1 << 14, 1 << 16, 1 << 20])
def test_after_a_memory_error_everything_is_readable_and_training_goes_on(device, room):
    training = Training().run(2)
    ids = mx.array(GOOD * 2000)
    with room_for(room):
        with pytest.raises(MemoryError):
            mx.eval(training.step(ids, ids), training.state)
        mx.eval(training.state)
        with contextlib.suppress(MemoryError):
            mx.synchronize()
    assert_same(training.state, Training().run(2).state)
    assert_same(training.run(1).state, Training().run(3).state)


@pytest.mark.parametrize("how", HOWS)
def test_a_memory_error_in_the_backward_pass_leaves_each_value_old_or_new(device, how):
    def with_scratch(rows):
        training, marker = Training(how=how), mx.custom_function(lambda x: x)

        @marker.vjp
        def _(x, cotangent, output):
            many = mx.broadcast_to(cotangent[0], (rows if len(x) < ROWS else 1, WIDTH))
            return cotangent + 0 * mx.cumsum(many, 0)[-1]

        training.model.activation = lambda x: marker(mx.tanh(x))
        return training.run(2)

    training, whole = with_scratch(1 << 20), with_scratch(1)
    old = values(training.state)
    mx.eval(whole.step(GOOD[1:], GOOD[1:]), whole.state)
    with room_for(1 << 24):
        with pytest.raises(MemoryError):
            mx.eval(training.step(GOOD[1:], GOOD[1:]), training.state)
        with contextlib.suppress(MemoryError):
            mx.synchronize()
    new = values(whole.state)
    for path, value in values(training.state).items():
        assert np.array_equal(value, old[path]) or np.array_equal(value, new[path]), path
    assert training.run(1).optimizer.step.item() == 3


def test_an_earlier_weight_goes_before_the_backward_pass_has_ended(device, gate):
    """The scatter of the embedding's gradient, which comes last, checks no new index."""
    size, side = 1 << 20, mx.new_stream(mx.cpu)
    weights = {"table": mx.ones((4, 1)), "late": mx.ones(size)}
    optimizer, marker = optim.SGD(0.1), mx.custom_function(lambda x: x)
    mx.eval(weights)
    gate.wait(1, side)
    one = mx.add(mx.ones(1, stream=side), 0, stream=side)
    mx.async_eval(one)
    marker.vjp(lambda x, cotangent, output: cotangent * one)
    gradients = mx.grad(lambda w: (marker(w["table"][mx.array([2])]) * w["late"]).sum())(weights)
    with mx.stream(mx.new_stream(mx.cpu)):
        weights = optimizer.apply_gradients(
            {name: gradients.pop(name) for name in ("late", "table")}, weights
        )
    mx.async_eval(weights["late"])
    assert eventually(weights["late"].is_ready)


@pytest.mark.parametrize("label", [7, -100])
@pytest.mark.parametrize("transform", [lambda f: f, mx.compile])
def test_a_bad_label_spoils_a_gradient_whose_loss_is_not_computed(device, label, transform):
    gradient = transform(mx.grad(lambda x, y: nn.losses.cross_entropy(x, y).sum()))
    logits = mx.zeros((2, 3))
    np.testing.assert_allclose(gradient(logits, mx.array([0, -1]))[1], [1 / 3, 1 / 3, -2 / 3], 1e-6)
    with pytest.raises(IndexError, match=f"Index {label} is out of range for an axis of extent 3"):
        mx.eval(gradient(logits, mx.array([0, label])))


@pytest.mark.parametrize("label", [1, 7])
def test_a_host_call_on_a_gradient_may_come_before_the_loss(device, label):
    def weighted_loss(logits):
        loss_of = partial(nn.losses.cross_entropy, targets=mx.array([0, label]))
        (losses,), (gradient,) = mx.vjp(loss_of, [logits], [mx.ones(2)])
        return (through(abs, gradient, mx.new_stream(mx.cpu)).sum() * losses).sum()

    # Its own stream, so that a deadlock holds up no other test.
    with mx.stream(mx.new_stream(device)):
        mx.async_eval(loss := weighted_loss(mx.zeros((2, 3))))
    assert eventually(loss.is_ready)
    with pytest.raises(IndexError) if label == 7 else contextlib.nullcontext():
        assert loss.item() == pytest.approx(16 / 3 * np.log(3))


def test_a_gradient_passes_through_a_step(device):
    def after_a_step(w):
        return optim.SGD(0.25).apply_gradients({"w": 2 * w}, {"w": w})["w"].sum()

    assert mx.grad(after_a_step)(mx.ones(2)).tolist() == [0.5, 0.5]


def test_a_step_can_be_mapped(device):
    table, w = mx.arange(3.0), mx.ones(1)
    step = mx.vmap(lambda i: optim.SGD(1.0).apply_gradients({"w": table[i]}, {"w": w})["w"])
    assert step(mx.array([[1], [2]])).tolist() == [[0], [-1]]
    failed = step(mx.array([[1], [3]]))
    with pytest.raises(IndexError):
        mx.eval(failed)
    assert failed.tolist() == [[1], [1]]
