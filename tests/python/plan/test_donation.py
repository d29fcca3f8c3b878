"""An elementwise kernel stores over an input that nobody else can see, and over no other."""

import gc

import mlx_like.core as mx
import numpy as np
import pytest

import mlx_like.nn as nn
import mlx_like.optimizers as optim
from conftest import through

pytestmark = pytest.mark.usefixtures("device")

SIDE = 512
BYTES = 4 * SIDE * SIDE
VALUES = np.sin(np.arange(SIDE * SIDE, dtype=np.float32)).reshape(SIDE, SIDE)


def fresh():
    x = mx.array(VALUES) + 0
    mx.eval(x)
    return x


def growth_of(*arrays):
    """By how many arrays the evaluation raises the peak."""
    gc.collect()
    mx.synchronize()
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    mx.eval(arrays)
    return round((mx.get_peak_memory() - before) / BYTES)


IN_PLACE = {
    "a chain": lambda x: mx.exp(x) * 3,
    "several uses": lambda x: mx.where(x > 0, mx.sin(x * 1e6), x) + x,
    "reshapes": lambda x: mx.exp(x.reshape(-1)).reshape(4, -1) * 3,
    "compile": mx.compile(lambda x: mx.exp(x) * 3),
    "another dtype": lambda x: (x * 100).astype(mx.int32),
    "a broadcast operand": lambda x: x + mx.arange(SIDE),
    "after a reduction": lambda x: x - x.max(),
    "a softmax": lambda x: mx.softmax(x, axis=-1),
}
NOT_IN_PLACE = {
    "a transpose": lambda x: x.T * 2,
    "with its transpose": lambda x: x + x.T,
    "with its first row": lambda x: x + x[0],
    "reversed": lambda x: x[::-1] * 2,
    "gathered": lambda x: x[mx.arange(SIDE)[::-1]] * 2,
    "shifted": lambda x: mx.concatenate([x[-1:], x[:-1] * 2]),
}


@pytest.mark.parametrize("name", IN_PLACE)
def test_a_result_takes_the_memory_of_an_input_that_nobody_holds(name):
    held = fresh()
    expected = IN_PLACE[name](held)
    assert growth_of(expected) == 1
    result = IN_PLACE[name](fresh())
    misses = mx.counters()["plan_misses"]
    assert growth_of(result) == 0
    assert mx.counters()["plan_misses"] == misses
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(held, VALUES)


@pytest.mark.parametrize("name", NOT_IN_PLACE)
def test_an_input_that_is_read_elsewhere_is_not_overwritten(name):
    held = fresh()
    np.testing.assert_array_equal(NOT_IN_PLACE[name](fresh()), NOT_IN_PLACE[name](held))


def test_a_kernel_that_reduces_keeps_an_input_for_all_its_results():
    x = fresh().reshape(-1)
    doubled = x * 2
    tripled = doubled + x
    shifted = doubled + tripled.sum()
    del x
    mx.eval(doubled, tripled, shifted)
    np.testing.assert_array_equal(tripled, (VALUES * 2 + VALUES).reshape(-1))


def test_each_result_of_a_kernel_takes_another_input():
    a, b = fresh(), fresh() * 2
    mx.eval(b)
    a, b = a + b, a - b
    assert growth_of(a, b) == 0
    np.testing.assert_array_equal(a, VALUES + VALUES * 2)
    np.testing.assert_array_equal(b, -VALUES)
    a, b, c = a * 1, b * 2, b * 4
    assert growth_of(a, b, c) == 1
    np.testing.assert_array_equal(c, VALUES * -4)


def test_a_result_takes_the_memory_of_a_loaded_array(tmp_path):
    mx.save(tmp_path / "x.npy", mx.array(VALUES))
    plain = growth_of(mx.load(tmp_path / "x.npy"))
    result = mx.load(tmp_path / "x.npy") * 3
    assert growth_of(result) == plain
    np.testing.assert_array_equal(result, VALUES * 3)


def test_a_sweep_beyond_the_caches_is_right_in_place():
    x = mx.arange(5 << 20)
    mx.eval(x)
    x = x * 3 + x
    assert growth_of(x) == 0
    np.testing.assert_array_equal(x, np.arange(5 << 20) * 4)


@pytest.mark.parametrize("shape", [(4099, 9), (1001, 100), (2051, 1032), (131, 20001)], ids=str)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: [mx.softmax(x, axis=-1)],
        lambda x: [x * 2, mx.max(x * 2, axis=-1)],
        lambda x: [x * 2, mx.max(x * 2, axis=0)],
        lambda x: [x * 2, x - mx.max(x * 2, axis=-1, keepdims=True)],
        lambda x: [y := x - mx.max(x, axis=-1, keepdims=True), y + x],
        lambda x: [y := x - mx.max(x, axis=-1, keepdims=True), mx.max(y + x, axis=-1)],
    ],
)
def test_every_row_of_a_reduction_is_right_in_place(function, shape):
    def given():
        return evaluated(mx.sin(mx.arange(shape[0] * shape[1]).reshape(shape)))

    held = given()
    expected, actual = function(held), function(given())
    mx.eval(expected)
    mx.eval(actual)
    for one, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(one, wanted)


def evaluated(x):
    mx.eval(x)
    return x


HOLDERS = {
    "a pending view": lambda x: x[:],
    "an evaluated view": lambda x: evaluated(x.reshape(-1)).reshape(SIDE, SIDE),
    "a pending result": lambda x: x * 1,
    "a NumPy view": np.asarray,
    "a read-only NumPy view": lambda x: np.asarray(mx.broadcast_to(x, (2, SIDE, SIDE)))[1],
    "a DLPack tensor": mx.from_dlpack,
}


@pytest.mark.parametrize("name", HOLDERS)
def test_whoever_can_still_see_an_input_keeps_its_values(name):
    x = fresh()
    holder = HOLDERS[name](x)
    x = x + 1
    np.testing.assert_array_equal(x, VALUES + 1)
    np.testing.assert_array_equal(holder, VALUES)


@pytest.mark.parametrize("later", [lambda x, y: x.T, lambda x, y: x @ y, lambda x, y: mx.sort(x)])
def test_another_result_of_the_evaluation_sees_the_old_values(later):
    def results(x):
        y = x + 1
        return y, later(x, y)

    held = fresh()
    for ours, expected in zip(evaluated(results(fresh())), results(held), strict=True):
        np.testing.assert_array_equal(ours, expected)


def test_a_reader_that_waits_on_another_stream_sees_the_old_values(device, gate):
    x, other = fresh(), mx.new_stream(device)
    gate.wait(1, other)
    late = mx.multiply(x, 2, stream=other)
    mx.async_eval(late)
    x = x + 1
    mx.eval(x)
    gate.signal(1)
    np.testing.assert_array_equal(late, VALUES * 2)


def test_what_a_host_call_keeps_is_not_overwritten():
    kept = []
    x = fresh()
    mx.eval(through(lambda view: kept.append(view) or view, x))
    x = x + 1
    mx.eval(x)
    np.testing.assert_array_equal(kept[0], VALUES)


def test_a_transform_still_has_the_inputs_of_what_it_evaluated():
    def loss(w):
        return evaluated(w * fresh()).sum()

    np.testing.assert_array_equal(mx.grad(loss)(fresh()), VALUES)


@pytest.mark.parametrize("together", [False, True])
def test_a_failed_step_restores_weights_that_a_later_op_consumed(together):
    model, optimizer = nn.Embedding(SIDE, SIDE), optim.SGD(0.1)
    model.weight = fresh()
    gradients = nn.value_and_grad(model, lambda: model(mx.array([SIDE])).sum())()[1]
    doubled = model.weight * 2
    optimizer.update(model, gradients)
    del gradients
    if not together:
        mx.async_eval(model.parameters())
    with pytest.raises(IndexError):
        mx.eval(doubled, model.parameters())
    np.testing.assert_array_equal(model.weight, VALUES)
    np.testing.assert_array_equal(doubled, VALUES * 2)


def test_a_queue_of_updates_in_place_runs_in_order(gate):
    x = fresh()
    gate.wait(1)
    for _ in range(5):
        x = x * 2
        mx.async_eval(x)
    gate.signal(1)
    np.testing.assert_array_equal(x, VALUES * 32)
