"""A product that widens its rows runs in chunks of them, with all that reads it."""

import contextlib
import io
import re

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import PATIENCE, eventually, through
from mlx_like import nn, optimizers
from mlx_like.utils import tree_flatten
from peaks import peak_of

# The smallest float32 logits that are split have this many rows and classes.
ROWS, CLASSES, WIDTH = 2048, 16384, 32
LOGITS_BYTES = 4 * ROWS * CLASSES


def explained(*arrays):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        mx.explain(arrays)
    return text.getvalue()


def chunk_counts(*arrays):
    found = re.findall(r"Splits a product .* into (\d+) chunks", explained(*arrays))
    return [int(count) for count in found]


def problem(rows=(ROWS,), classes=CLASSES, width=WIDTH, dtype=mx.float32):
    """Inputs, weights and labels."""
    mx.random.seed(0)
    x = mx.random.normal((*rows, width)).astype(dtype)
    w = (mx.random.normal((classes, width)) / width**0.5).astype(dtype)
    labels = mx.random.randint(0, classes, rows)
    mx.eval(x, w, labels)
    return x, w, labels


def mean_loss(x, w, labels):
    return nn.losses.cross_entropy(x @ w.T, labels, reduction="mean")


def assert_close(actual, expected, tolerance):
    for (name, a), (_, b) in zip(tree_flatten(actual), tree_flatten(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        ours, right = np.array(a.astype(mx.float32)), np.array(b.astype(mx.float32))
        bound = tolerance * np.abs(right).max()
        np.testing.assert_allclose(ours, right, rtol=0, atol=bound, err_msg=name)


def assert_chunks_change_nothing(function, arguments, counts=(2,), tolerance=2e-5):
    """The function gives a loss and its logits. While those are held, nothing is split."""
    step = mx.value_and_grad(function, argnums=list(range(len(arguments))))
    (loss, logits), gradients = step(*arguments)
    expected = [loss, gradients]
    assert chunk_counts(expected) == []
    mx.eval(expected)
    (loss, logits), gradients = step(*arguments)
    del logits
    assert chunk_counts(loss, gradients) == list(counts)
    mx.eval(loss, gradients)
    assert_close([loss, gradients], expected, tolerance)


def test_the_loss_and_its_gradients_are_numpys(device):
    x, w, labels = problem((3, 701))
    loss, gradients = mx.value_and_grad(mean_loss, argnums=(0, 1))(x, w, labels)
    assert chunk_counts(loss, gradients) == [2]
    mx.eval(loss, gradients)

    rows, weights, chosen = np.array(x).reshape(-1, WIDTH), np.array(w), np.array(labels).ravel()
    slopes = np.exp(rows @ weights.T)
    slopes /= slopes.sum(1, keepdims=True)
    every = np.arange(len(rows))
    assert loss.item() == pytest.approx(-np.log(slopes[every, chosen]).mean(), rel=1e-5)
    slopes[every, chosen] -= 1
    expected = [(slopes @ weights).reshape(x.shape), slopes.T @ rows]
    assert_close(gradients, [mx.array(each / len(rows)) for each in expected], 2e-5)


def masked_like_mlx_lm(logits, labels):
    steps, lengths = mx.arange(1, labels.shape[1] + 1), mx.array([[0, 900], [7, 1024]])
    mask = mx.logical_and(steps >= lengths[:, 0:1], steps <= lengths[:, 1:])
    return (nn.losses.cross_entropy(logits, labels) * mask).astype(mx.float32).sum() / mask.sum()


def written_out(logits, labels):
    flat = logits.reshape(-1, logits.shape[-1])
    return (mx.logsumexp(flat, axis=1) - flat[mx.arange(len(flat)), labels.flatten()]).mean()


LOSSES = {
    "masked": masked_like_mlx_lm,
    "fast": lambda logits, labels: mx.fast.cross_entropy(logits, labels).sum(),
    "capped, smoothed and weighted": lambda logits, labels: nn.losses.cross_entropy(
        3 * mx.tanh(logits / 3), labels, labels % 3, label_smoothing=0.1, reduction="sum"
    ),
    "written out": written_out,
    "a mean over every logit": lambda logits, labels: mx.square(logits - labels[..., None]).mean(),
}


@pytest.mark.parametrize("name", LOSSES)
def test_any_loss_that_works_row_by_row_is_split(name):
    x, w, labels = problem((2, ROWS // 2))

    def function(x, w, bias):
        logits = x @ w.T + bias
        return LOSSES[name](logits, labels), logits

    assert_chunks_change_nothing(function, (x, w, w[:, 0]))


def test_a_packed_head_with_an_adapter_is_split():
    x, w, labels = problem((2, ROWS // 2))
    packed = mx.quantize(w, group_size=32)

    def function(x, down, up):
        logits = mx.quantized_matmul(x, *packed, group_size=32) + x @ down @ up
        return masked_like_mlx_lm(logits, labels), logits

    assert_chunks_change_nothing(function, (x, w[:WIDTH, :2], w[:, :2].T))


def test_tied_embeddings_in_half_precision_with_an_odd_vocabulary_are_split():
    _, w, text = problem((2, ROWS // 2 + 2), classes=2 * CLASSES + 3, width=8)

    def function(w):
        logits = mx.tanh(w[text[:, :-1]]).astype(mx.bfloat16) @ w.astype(mx.bfloat16).T
        wide = logits.astype(mx.float32)
        return nn.losses.cross_entropy(wide, text[:, 1:], reduction="mean"), logits

    assert_chunks_change_nothing(function, (w,), tolerance=1e-2)


def test_the_chunks_of_a_half_precision_gradient_are_summed_in_float32():
    # The chunks give 1,025 and -1,024, of which bfloat16 would round the first.
    x = mx.concatenate([mx.array([2]), mx.ones(ROWS // 2 - 1), -mx.ones(ROWS // 2)])
    x = mx.stack([x, x], axis=1).astype(mx.bfloat16)
    gradient = mx.grad(lambda w: mx.abs(x @ w + 9).sum())(mx.zeros((2, 2 * CLASSES), mx.bfloat16))
    assert chunk_counts(gradient) == [2]
    assert gradient.dtype == mx.bfloat16
    assert (gradient == 1).all()


def test_two_heads_that_meet_in_one_loss_are_split_together():
    x, w, _ = problem()

    def function(x, w):
        student, teacher = x @ w.T, mx.stop_gradient(x[:, ::-1] @ w.T)
        return nn.losses.cross_entropy(student, mx.softmax(teacher, -1), reduction="sum"), student

    assert_chunks_change_nothing(function, (x, w))


def test_a_wide_gated_layer_and_a_search_are_split_each_by_itself():
    x, w, _ = problem()

    def build(x):
        gate, up = mx.split(x @ w.T, 2, axis=-1)
        mixed = (nn.silu(gate) * up) @ w[: CLASSES // 2]
        return mixed, (mixed @ w.T).max(-1)

    actual = build(x)
    assert chunk_counts(actual) == [2, 2]
    mx.eval(actual)
    assert_close([a[-5:] for a in actual], build(x[-5:]), 2e-5)


def squared_mean(logits, labels):
    return nn.losses.cross_entropy(logits, labels, reduction="mean") ** 2


NOT_ROW_BY_ROW = {
    "a gradient that needs every row's loss": squared_mean,
    "a softmax over the rows": lambda z, labels: mx.logsumexp(z, axis=0).sum(),
    "a shift of the rows": lambda z, labels: mx.fast.cross_entropy(z[:-1], labels[1:]).sum(),
    "a pick from another row": lambda z, labels: z[mx.arange(len(z))[::-1], labels].sum(),
    "a scan": lambda z, labels: mx.cumsum(z, axis=0).max(-1).sum(),
    "the rows' sums as a row": lambda z, labels: (z * z.sum(1)).sum(),
}


@pytest.mark.parametrize("name", NOT_ROW_BY_ROW)
def test_work_that_mixes_the_rows_is_left_whole(name):
    x, labels = mx.ones((CLASSES, WIDTH)), mx.zeros(CLASSES, mx.int32)
    step = mx.value_and_grad(lambda y: NOT_ROW_BY_ROW[name](y @ x.T, labels))
    assert chunk_counts(step(x)) == []
    forward = NOT_ROW_BY_ROW[name](x @ x.T, labels)
    assert chunk_counts(forward) == ([16] if "needs" in name else [])


@pytest.mark.parametrize(
    ("rows", "classes", "width", "trains_weights", "counts"),
    [
        (ROWS - 1, 8 * CLASSES, WIDTH, False, []),
        (8 * ROWS, CLASSES // 16, WIDTH, False, []),
        (8 * ROWS, CLASSES, CLASSES // 4, False, []),
        (8 * ROWS - 1, CLASSES, 1024, False, [8]),
        (8 * ROWS, CLASSES, 1024, False, [16]),
        (8 * ROWS, CLASSES, 1024, True, [8]),
        (ROWS, CLASSES, 1024, True, []),
        (1000 * ROWS, CLASSES, WIDTH, True, [64]),
    ],
)
def test_chunks_have_enough_rows_and_bytes_to_repay_their_sums(
    rows, classes, width, trains_weights, counts
):
    arguments = mx.ones((rows, width)), mx.ones((classes, width)), mx.zeros(rows, mx.int32)
    step = mx.value_and_grad(mean_loss, argnums=(0, 1) if trains_weights else 0)
    assert chunk_counts(step(*arguments)) == counts


def test_only_a_few_chunks_of_the_logits_exist_at_once():
    step = mx.value_and_grad(mean_loss, argnums=(0, 1))
    # Whole, the logits and their gradient would take 10 times as much as the smallest logits.
    results = step(*problem((5 * ROWS,), width=8))
    assert peak_of(results) < 2.5 * LOGITS_BYTES


def test_both_passes_share_one_rounded_copy_of_the_weights():
    def loss(x, w, labels):
        return mean_loss(x, w.astype(mx.bfloat16), labels)

    x, w, labels = problem((2 * ROWS,))
    text = explained(mx.value_and_grad(loss)(x.astype(mx.bfloat16), w, labels))
    assert "Splits" in text
    assert len(re.findall(rf"\(({WIDTH}, {CLASSES}|{WIDTH * CLASSES},)\): cast", text)) == 1


def test_a_new_length_needs_no_new_plan_and_one_plan_splits_each_length_rightly(counted):
    x, w, labels = problem((2, 1401), width=8)
    step = mx.value_and_grad(mean_loss)

    def batch(length):
        parts = mx.contiguous(x[:, :length] + 0), mx.contiguous(labels[:, :length] + 0)
        mx.eval(parts)
        return parts[0], w, parts[1]

    misses = 0
    for length in (1200, 1251, 1300, 1401):
        actual = step(*batch(length))
        misses += counted(actual)["plan_misses"]
    # Besides the first, one may come from a bound that depends on the GPU's memory.
    assert misses <= 2
    halves = [step(x[row], w, labels[row]) for row in range(2)]
    expected = [(halves[0][0] + halves[1][0]) / 2, mx.stack([g for _, g in halves]) / 2]
    assert_close(actual, expected, 2e-5)


def test_a_length_that_fills_every_chunk_alike_needs_no_plan_of_its_own(counted):
    def gradients(rows):
        return mx.grad(mean_loss, argnums=(0, 1))(*problem((rows,), width=8))

    mx.eval(gradients(ROWS + 8))
    assert counted(gradients(ROWS))["plan_misses"] == 0


def test_a_plan_for_few_rows_does_not_serve_many():
    x, w, _ = problem()
    few = x[:100] + 0
    mx.eval(few)
    mx.eval((few @ w.T).max(-1))
    largest = (x @ w.T).max(-1)
    assert peak_of(largest) < 0.75 * LOGITS_BYTES


@pytest.mark.parametrize("compiled", [False, True])
def test_a_bad_label_in_any_chunk_raises_once_and_rolls_the_step_back(compiled):
    x, _, labels = problem(width=8)
    model, optimizer = nn.Linear(8, CLASSES), optimizers.Adam(0.1)
    optimizer.init(model.trainable_parameters())
    state = [model.state, optimizer.state]

    def step(labels):
        loss_of = lambda: nn.losses.cross_entropy(model(x), labels, reduction="mean")  # noqa: E731
        loss, gradients = nn.value_and_grad(model, loss_of)()
        optimizer.update(model, gradients)
        return loss

    if compiled:
        step = mx.compile(step, inputs=state, outputs=state)
    before = np.array(model.weight)
    for places in ([ROWS - 1], [0, ROWS - 1]):
        bad = np.array(labels)
        bad[places] = CLASSES + 5
        loss = step(mx.array(bad))
        assert chunk_counts(loss, state) == [2]
        with pytest.raises(IndexError, match=str(CLASSES + 5)):
            mx.eval(loss, state)
        mx.synchronize()
        assert optimizer.step.item() == 0
        np.testing.assert_array_equal(model.weight, before)
    mx.eval(step(labels), state)
    assert optimizer.step.item() == 1


def test_logits_whose_rows_are_checked_may_meet_the_weights_of_a_step():
    x, w, labels = problem(width=8)

    def margins():
        logits = x @ w.T
        logits = logits - mx.take_along_axis(logits, labels[:, None], -1)
        scale = optimizers.SGD(1.0).apply_gradients({"w": mx.ones(1)}, {"w": mx.full(1, 3.0)})["w"]
        return (logits * (scale * x[:2, 0]).sum()).max(-1)

    logits = np.array(x) @ np.array(w).T
    logits -= logits[np.arange(ROWS), np.array(labels)][:, None]
    expected = (logits * 2 * np.array(x)[:2, 0].sum()).max(-1)
    np.testing.assert_allclose(margins(), expected, atol=1e-4)


def test_no_input_of_the_backward_pass_overtakes_a_host_call(gate, latch):
    x, w, labels = problem(width=8)
    held, side = mx.new_stream(mx.cpu), mx.new_stream(mx.cpu)
    gate.wait(1, held)
    scale = mx.exp(mx.zeros((), stream=held), stream=held)
    mx.async_eval(scale)
    losses, (gradient,) = mx.vjp(lambda x: mean_loss(x, w, labels), [x], [scale])
    mx.async_eval(through(latch, losses[0], side), gradient)
    assert latch.entered.wait(PATIENCE)
    gate.signal(1)
    assert eventually(gradient.is_ready)
