"""What every member of a group checks. test_distributed.py starts this program under a launcher.

Its arguments are a folder for each rank's report, and a backend.
"""

import contextlib
import io
import json
import re
import sys
import time
import traceback
from functools import partial
from pathlib import Path

import mlx_like.core as mx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlx_like.nn as nn
import mlx_like.optimizers as optim
from mlx_like.nn.layers.distributed import shard_linear
from mlx_like.utils import tree_flatten

dist = mx.distributed
CASES = {}
NEED_PEERS = set()
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def case(function):
    CASES[function.__name__] = function
    return function


def case_with_peers(function):
    NEED_PEERS.add(function.__name__)
    return case(function)


def close(result, expected):
    assert_allclose(np.array(result), np.array(expected), atol=2e-5)


def error_of(function, *arguments):
    try:
        function(*arguments)
    except ValueError as error:
        return str(error)
    return "no error"


def every(group, *shape):
    """An array for each member, the same in all the processes."""
    return np.random.default_rng(0).normal(size=(group.size(), *shape)).astype(np.float32)


def check_collectives(group, whole, x, result=np.array):
    rank, size = group.rank(), group.size()
    total = whole.sum(0, dtype=whole.dtype)
    expected = {
        dist.all_sum: total,
        dist.all_gather: np.concatenate(whole),
        dist.sum_scatter: np.split(total, size)[rank],
    }
    if whole.dtype.kind != "c":
        expected |= {dist.all_max: whole.max(0), dist.all_min: whole.min(0)}
    for op, value in expected.items():
        y = op(x, group=group)
        assert y.dtype == x.dtype
        assert_array_equal(result(y), value, strict=True)


@case
def collectives_agree_with_numpy_in_every_dtype(group):
    rng, shape = np.random.default_rng(0), (group.size(), 4, 67)
    small = rng.integers(-9, 9, shape)
    wholes = [small > 0, small.astype("f2"), small.astype("f4"), small.astype("f8")]
    wholes.append((small + 1j * small[::-1]).astype(np.complex64))
    wholes += [rng.integers(np.iinfo(t).min, np.iinfo(t).max, shape, t) for t in INTEGERS]
    for whole in wholes:
        dtype = getattr(mx, whole.dtype.name.replace("bool", "bool_"))
        check_collectives(group, whole, mx.array(whole[group.rank()], dtype))
    x = mx.array(small[group.rank()]).astype(mx.bfloat16)
    check_collectives(group, small.astype("f4"), x, lambda y: np.array(y.astype(mx.float32)))


@case
def strided_empty_scalar_and_long_arrays_travel(group):
    rank, size = group.rank(), group.size()
    whole = every(group, 6, 4).round()
    check_collectives(group, whole[:, ::-2].swapaxes(1, 2), mx.array(whole[rank])[::-2].T)
    check_collectives(group, whole[:, :0], mx.zeros((0, 4)))
    assert dist.all_gather(mx.array(rank)).tolist() == list(range(size))
    assert dist.all_sum(mx.array(2.0)).item() == 2 * size
    # MPI moves it in several pieces, of which the last is short.
    whole = np.arange(size * 4 * 300_001, dtype=np.int32).reshape(size, 4, -1)
    check_collectives(group, whole, mx.array(whole[rank]))


@case_with_peers
def mpi_sums_halves_in_float32(group):
    rank, size = group.rank(), group.size()
    x = mx.array(60000 if rank < size // 2 else -60000, mx.float16)
    assert dist.all_sum(x, stream=mx.cpu).item() == 0


@case
def extremes_keep_nans_and_infinities(group):
    values = [np.nan, -np.nan, np.inf, -np.inf, -2.5, -(2.0**-14), 0.0, 2.0**-14, 3.0]
    whole = np.random.default_rng(0).choice(values, (group.size(), 400))
    for dtype in (mx.float16, mx.bfloat16, mx.float32, mx.float64):
        x = mx.array(whole[group.rank()], dtype)
        for op, expected in ((dist.all_max, whole.max(0)), (dist.all_min, whole.min(0))):
            assert_array_equal(np.array(op(x, group=group).astype(mx.float64)), expected)


@case
def bad_arguments_are_refused_when_the_op_is_built(group):
    x = mx.ones(2 * group.size() + 1)
    assert "complex" in error_of(dist.all_max, x.astype(mx.complex64))
    assert "first axis" in error_of(dist.sum_scatter, x[0])
    for peer in (-1, group.rank(), group.size()):
        assert "no other" in error_of(dist.send, x, peer)
    if group.size() > 1:
        assert "first axis" in error_of(dist.sum_scatter, x)
        other = (group.rank() + 1) % group.size()
        assert "mapped" in error_of(mx.vmap(lambda x: dist.send(x, other)), x)


@case
def members_may_evaluate_in_any_order_and_drop_results(group):
    rank, size = group.rank(), group.size()
    for trial in range(6):
        rng = np.random.default_rng([trial, rank])
        streams = [mx.cpu, None, mx.new_stream(mx.cpu)]
        sums = {}
        for i in range(8):
            x = mx.full(3, 10 * i + rank, stream=streams[rng.integers(3)])
            sums[i] = dist.all_sum(x, stream=streams[i % 2])
            if i < 7 and rng.random() < 0.3:
                del sums[i]
        for batch in np.array_split(rng.permutation(list(sums)), 1 + trial % 3):
            mx.eval([sums[i] for i in batch])
        for i, total in sums.items():
            assert total.tolist() == [10 * i * size + sum(range(size))] * 3


def pass_to_the_next(x, group):
    """The send's result is dropped."""
    rank, size = group.rank(), group.size()
    if rank % 2 == 0:
        dist.send(x, (rank + 1) % size)
    received = dist.recv_like(x, (rank - 1) % size)
    if rank % 2 == 1:
        dist.send(x, (rank + 1) % size)
    return received + 0 * dist.all_sum(x[0])


@case_with_peers
def messages_go_round_a_ring_also_when_compiled(group):
    rank, size = group.rank(), group.size()
    plain = partial(pass_to_the_next, group=group)
    compiled = mx.compile(plain)
    for i, (function, length) in enumerate([(plain, 1 << 20), (compiled, 3), (compiled, 3)]):
        assert (function(mx.full(length, rank + i)) == (rank - 1) % size + i).all()


@case_with_peers
def a_checkpoint_repeats_collectives_but_no_message(group):
    rank, size = group.rank(), group.size()

    def block(x):
        return (dist.all_sum(x).square() * pass_to_the_next(x, group)).sum()

    whole = every(group, 3)
    gradient = mx.grad(mx.checkpoint(block))(mx.array(whole[rank]))
    close(gradient, 2 * whole.sum(0) * whole[(rank - 1) % size])


@case
def a_split_group_has_its_own_ranks_and_collectives(group):
    rank, size = group.rank(), group.size()
    earlier = dist.all_sum(mx.array(1))
    part = group.split(rank % 2, size - rank)
    members = list(range(rank % 2, size, 2))[::-1]
    assert (part.rank(), part.size()) == (members.index(rank), len(members))
    results = [dist.all_gather(mx.array(rank), group=part), dist.all_max(mx.array(rank))]
    mx.eval(results[rank // 2 % 2])
    assert [y.tolist() for y in (earlier, *results)] == [size, members, size - 1]
    if part.size() == 2 and part.rank() == 0:
        assert dist.send(mx.array(rank), 1, group=part).item() == rank
    elif part.size() == 2:
        assert dist.recv((), mx.int32, 0, group=part).item() == members[0]
    assert dist.all_sum(mx.array(rank), group=part.split(rank)).item() == rank
    assert group.split(-5).rank() == rank


@case
def transforms_agree_with_those_of_the_joint_function(group):
    rank, size = group.rank(), group.size()
    whole = mx.array(every(group, 4, 3)).round()  # Some members tie.
    tangents = mx.sin(whole + 1)
    joint = {
        dist.all_sum: lambda w: w.sum(0),
        dist.all_max: lambda w: w.max(0),
        dist.all_min: lambda w: w.min(0),
        dist.all_gather: lambda w: w.flatten(0, 1),
        dist.sum_scatter: lambda w: w.sum(0),
    }
    for op, function in joint.items():

        def own(y, op=op):
            return mx.split(y, size)[rank] if op is dist.sum_scatter else y

        gradient = mx.grad(lambda x, op=op: mx.sin(op(x)).sum())(whole[rank])
        close(gradient, mx.grad(lambda w, f=function: mx.sin(f(w)).sum())(whole)[rank])
        _, (tangent,) = mx.jvp(op, [whole[rank]], [tangents[rank]])
        close(tangent, own(mx.jvp(function, [whole], [tangents])[1][0]))
        close(mx.vmap(op, 1, 1)(whole[rank]), own(function(whole)))
        close(mx.compile(mx.vmap(op, 1, 1))(whole[rank]), own(function(whole)))
    close(mx.vmap(dist.all_gather)(whole[rank, 0]), whole[:, 0].T)
    shared = mx.vmap(lambda x: x + dist.all_sum(whole[rank, 0]))(whole[0])
    close(shared, whole[0] + whole[:, 0].sum(0))


def new_model():
    mx.random.seed(0)
    return nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 4))


def trained(batches, average, transform=lambda step, **trees: step):
    model, optimizer = new_model(), optim.SGD(0.1, momentum=0.9)
    optimizer.init(model.trainable_parameters())
    state = [model.state, optimizer.state]

    @partial(transform, inputs=state, outputs=state)
    def step(x):
        _, gradients = nn.value_and_grad(model, lambda: nn.losses.mse_loss(model(x), x[:, :4]))()
        optimizer.update(model, average(gradients))

    for batch in batches:
        step(mx.array(batch))
        mx.async_eval(state)
    return mx.concatenate([x.flatten() for _, x in tree_flatten(model.parameters())])


@case
def data_parallel_training_equals_one_process_on_the_joint_batch(group):
    whole = every(group, 3, 2, 64)
    expected = trained(np.concatenate(whole, axis=1), lambda gradients: gradients)
    own = whole[group.rank()]
    close(trained(own, nn.average_gradients), expected)
    close(trained(own, partial(nn.average_gradients, all_reduce_size=2000), mx.compile), expected)


@case
def gradients_are_averaged_whatever_travels_together(group):
    rank, mean = group.rank(), (group.size() - 1) / 2
    own = {
        "a": mx.full((2, 1), 1.0) * rank,
        "b": [mx.array(2.0) * rank, mx.full(3, rank, mx.float16)],
    }
    for size in (0, 12, 1 << 20):
        tree = nn.average_gradients(own, group, size)
        assert (tree["a"].tolist(), tree["b"][0].tolist()) == ([[mean], [mean]], 2 * mean)
        assert (tree["b"][1].dtype, tree["b"][1].tolist()) == (mx.float16, [mean] * 3)


def plan_of(*arrays):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        mx.explain(arrays)
    return text.getvalue()


@case_with_peers
def late_layers_gradients_leave_while_early_ones_are_computed(group):
    model = nn.Sequential(*(nn.Linear(640, 640, bias=False) for _ in range(3)))
    _, gradients = nn.value_and_grad(model, lambda: mx.tanh(model(mx.ones((2, 640)))).sum())()
    means = nn.average_gradients(gradients, all_reduce_size=0)
    segments = plan_of(means).split("Segment")
    awaited = [
        int(re.search(r"waits for segment (\d+)", text)[1])
        for text in segments
        if "collective" in text
    ]
    assert awaited[0] < awaited[1] < awaited[2]
    assert all("matmul" in segments[number] for number in awaited)
    mx.eval(means)


@case_with_peers
def no_caller_waits_for_a_member_that_is_late(group):
    """The last member starts only when the others have queued their work, and done some more."""
    rank, size = group.rank(), group.size()
    late, gate = rank == size - 1, mx.Event()
    whole, host = every(group, 64, 64), mx.new_stream(mx.cpu)
    x = mx.array(whole[rank])
    if late:
        gate.wait(1, mx.default_stream(mx.default_device()))
    gradients = mx.grad(lambda x: x.square().sum() / 2)(x)
    mean = nn.average_gradients(gradients, communication_stream=host)
    mx.async_eval(mean)
    assert mx.add(x, 0, stream=mx.new_stream(mx.default_device())).tolist() == x.tolist()
    assert not mean.is_ready()
    # The group cannot carry this news, so files do.
    (FOLDER / f"queued{rank}").touch()
    while late and len(list(FOLDER.glob("queued*"))) < size:
        time.sleep(0.001)
    gate.signal(1)
    close(mean, whole.mean(0))


@case
def sharded_layers_compute_what_whole_ones_do(group):
    for quantized in (False, True):
        whole = new_model()
        if quantized:
            nn.quantize(whole)
        first = shard_linear(whole.layers[0], "all-to-sharded")
        parts = nn.Sequential(first, nn.Tanh(), shard_linear(whole.layers[2], "sharded-to-all"))
        assert first.weight.shape[0] == 256 // group.size()
        x = mx.random.normal((2, 64))
        close(parts(x), whole(x))
        close(*(mx.grad(lambda x, m=m: m(x).square().sum())(x) for m in (parts, whole)))
        if not quantized:
            own, joint = (
                nn.value_and_grad(m, lambda m=m, x=x: m(x).square().sum())()[1]["layers"]
                for m in (parts, whole)
            )
            for layer, axis in ((0, 0), (2, 1)):
                share = joint[layer]["weight"].split(group.size(), axis)[group.rank()]
                close(own[layer]["weight"], share)


@case
def a_fully_sharded_module_gets_its_part_of_the_mean_gradient(group):
    rank, size = group.rank(), group.size()
    mx.random.seed(0)
    layer, x = nn.Linear(3, 4), mx.random.normal((size, 3))
    _, whole = nn.value_and_grad(layer, lambda: layer(x).square().sum() / size)()
    sharded = nn.fully_shard(layer)
    assert layer.weight.shape == (4 // size, 3)
    for call in (sharded, nn.utils.checkpoint(sharded)):
        _, part = nn.value_and_grad(sharded, lambda f=call: f(x[rank]).square().sum())()
        close(part.get("module", part)["weight"], whole["weight"].split(size)[rank])
    _, norm = nn.utils.clip_grad_norm_sharded(part, 1, group)
    close(norm, mx.sqrt(whole["weight"].square().sum() + whole["bias"].square().sum()))


@case
def a_bad_index_on_one_member_makes_all_skip_the_step(group):
    def trained(sharded, how, bad_steps):
        mx.random.seed(0)
        model = nn.Sequential(nn.Embedding(8, 4), nn.Linear(4, 8))
        model.apart = mx.ones(4)  # Its gradient depends on no index, and travels first.
        if sharded:
            model.layers[1] = nn.fully_shard(model.layers[1])
        optimizer = optim.Adam(0.1)
        state = [model.state, optimizer.state]

        def loss_of(ids, labels):
            return nn.losses.cross_entropy(model(ids), labels).mean() + model.apart.square().sum()

        def step(ids, labels):
            loss, gradients = nn.value_and_grad(model, loss_of)(ids, labels)
            optimizer.update(model, nn.average_gradients(gradients, group, all_reduce_size=1))
            return loss

        run = mx.compile(step, state, state) if how == "compiled" else step
        for bad in [None, *bad_steps, None]:
            batch = [[group.rank(), 5], [1, 2]]
            if bad is not None and group.rank() == group.size() - 1:
                batch[bad][1] = 99
            with pytest.raises(IndexError) if bad is not None else contextlib.nullcontext():
                mx.eval(run(*map(mx.array, batch)), state)
        return [leaf for _, leaf in tree_flatten(state)]

    for sharded, how in ((False, "plain"), (False, "compiled"), (True, "plain")):
        for pair in zip(trained(sharded, how, [0, 1]), trained(sharded, how, []), strict=True):
            assert_array_equal(*pair)


@case_with_peers
def a_bad_index_travels_with_the_values_and_spoils_no_later_collective(group):
    rank = group.rank()
    x = mx.ones((2, group.size()))[mx.array(9 * (rank == 1))]
    results = [op(x) for op in (dist.all_sum, dist.all_max, dist.all_gather, dist.sum_scatter)]
    results.append(dist.all_sum(results[0] + 1))
    if rank < 2:
        results.append(dist.send(x, 0) if rank == 1 else dist.recv_like(x, 1))
    assert dist.all_sum(mx.array(1)).item() == group.size()
    for result in results:
        with pytest.raises(IndexError, match="Index 9" if rank == 1 else "rank 1"):
            mx.eval(result)


def main(backend):
    group = dist.init(strict=True, backend=backend)
    report = {"size": group.size(), "plan": plan_of(dist.all_sum(mx.ones(1)))}
    for name, function in CASES.items():
        if group.size() == 1 and name in NEED_PEERS:
            continue
        try:
            function(group)
            report[name] = "passed"
        except (Exception, pytest.fail.Exception):
            report[name] = traceback.format_exc()
        (FOLDER / f"{group.rank()}.json").write_text(json.dumps(report))
    mx.eval(dist.all_sum(mx.ones(1)))


if __name__ == "__main__":
    FOLDER = Path(sys.argv[1])
    main(sys.argv[2])
