"""A group of one, and the sharded layers over a pair of threads that stand for two processes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import mlx_like.core as mx
import numpy as np
import pytest

import mlx_like.nn as nn
from conftest import PATIENCE
from mlx_like.nn.layers.distributed import shard_inplace, shard_linear


def test_a_process_alone_is_a_group_of_one(device):
    group, x = mx.distributed.init(), mx.arange(3)
    assert (group.rank(), group.size(), mx.distributed.is_available()) == (0, 1, False)
    for name in ("all_sum", "all_max", "all_min", "all_gather", "sum_scatter"):
        assert getattr(mx.distributed, name)(x, group=group).tolist() == [0, 1, 2]
    assert nn.average_gradients([x])[0] is x


def test_what_needs_a_peer_is_refused():
    with pytest.raises(ValueError, match="one member"):
        mx.distributed.send(mx.ones(1), 1)
    with pytest.raises(ValueError, match="one member"):
        mx.distributed.recv_like(mx.ones(1), 1)
    with pytest.raises(RuntimeError, match="strict"):
        mx.distributed.init(strict=True)
    with pytest.raises(RuntimeError, match="split"):
        mx.distributed.init().split(0)
    with pytest.raises(ValueError, match="pigeon"):
        mx.distributed.init(backend="pigeon")


class Member:
    def __init__(self, rank, barrier, posted):
        self.position, self.barrier, self.posted = rank, barrier, posted

    def rank(self):
        return self.position

    def size(self):
        return 2

    def exchange(self, x):
        """Both members' arrays. The member's own stays in the graph."""
        self.posted[self.position] = np.array(x)
        self.barrier.wait(PATIENCE)
        both = [x if rank == self.position else mx.array(self.posted[rank]) for rank in (0, 1)]
        self.barrier.wait(PATIENCE)
        return both


@pytest.fixture
def on_both(monkeypatch):
    """Runs a function of the group on each member."""
    collectives = {
        "all_sum": lambda x, group, stream=None: sum(group.exchange(x)),
        "all_gather": lambda x, group: mx.concatenate(group.exchange(x)),
        "sum_scatter": lambda x, group: sum(group.exchange(x)).split(2)[group.rank()],
    }
    for name, collective in collectives.items():
        monkeypatch.setattr(mx.distributed, name, collective)
    barrier, posted = threading.Barrier(2), {}

    def run(function):
        def member(rank):
            mx.random.seed(0)
            try:
                function(Member(rank, barrier, posted))
            except BaseException:
                barrier.abort()
                raise

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(member, (0, 1)))

    return run


def check(result, expected):
    np.testing.assert_allclose(np.array(result), np.array(expected), atol=1e-5)


@pytest.mark.parametrize("quantized", [False, True])
def test_sharded_layers_compute_what_whole_ones_do(on_both, quantized):
    def member(group):
        whole = nn.Sequential(nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 3))
        if quantized:
            nn.quantize(whole)
        parts = nn.Sequential(
            shard_linear(whole.layers[0], "all-to-sharded", group=group),
            nn.Tanh(),
            shard_linear(whole.layers[2], "sharded-to-all", group=group),
        )
        x = mx.random.normal((2, 64))
        assert parts.layers[0].weight.shape[0] == 64
        check(parts(x), whole(x))
        check(mx.grad(lambda x: parts(x).sum())(x), mx.grad(lambda x: whole(x).sum())(x))

    on_both(member)


@pytest.mark.parametrize("segments", [[2], [0.25]])
def test_each_segment_of_a_fused_weight_is_divided(segments):
    layer = nn.Linear(1, 8).update({"bias": mx.arange(8)})
    shard_inplace(layer, "all-to-sharded", segments=segments, group=Member(1, None, None))
    assert layer.bias.tolist() == [1, 5, 6, 7]


@pytest.mark.parametrize("size", [0, 12, 1 << 20])
def test_gradients_are_averaged_whatever_travels_together(on_both, size):
    def member(group):
        tree = {"a": mx.full((2, 1), 1.0), "b": [mx.array(2.0), mx.full(3, 3, mx.float16)]}
        own = {"a": tree["a"] * group.rank(), "b": [x * group.rank() for x in tree["b"]]}
        mean = nn.average_gradients(own, group, size)
        assert (mean["a"].tolist(), mean["b"][0].tolist()) == ([[0.5], [0.5]], 1)
        assert (mean["b"][1].dtype, mean["b"][1].tolist()) == (mx.float16, [1.5] * 3)

    on_both(member)


def test_a_fully_sharded_module_gets_its_part_of_the_mean_gradient(on_both):
    def member(group):
        layer, x = nn.Linear(3, 4), mx.random.normal((2, 3))
        _, whole = nn.value_and_grad(layer, lambda: layer(x).square().sum() / 2)()
        sharded = nn.fully_shard(layer, group=group)
        _, part = nn.value_and_grad(sharded, lambda: sharded(x[group.rank()]).square().sum())()
        assert layer.weight.shape == (2, 3)
        check(part["module"]["weight"], whole["weight"].split(2)[group.rank()])
        _, norm = nn.utils.clip_grad_norm_sharded(part, 1, group)
        check(norm, mx.sqrt(whole["weight"].square().sum() + whole["bias"].square().sum()))

    on_both(member)
