"""What a transformed function captures, writes and remembers."""

import pickle

import mlx_like.core as mx
import pytest

import mlx_like.nn as nn
import mlx_like.optimizers as optim
from mlx_like.utils import tree_flatten, tree_unflatten

SHAPES = [((2, 3), (2, 3)), ((2, 3), (1, 3)), ((1, 1), (1, 1)), ((4, 1), (4, 5)), ((5, 2), (5, 2))]


@pytest.mark.parametrize(
    "source",
    """mx.array_equal(x,y) mx.allclose(x,y) x.squeeze() x.flatten() x[0] x[-1] x[:1] x[::-1] x[:,1:]
    mx.roll(x,1,0) mx.tile(x,2) mx.repeat(x,2,0) mx.pad(x,1) mx.tril(x) mx.trace(x) mx.diag(x)
    mx.ones_like(x) mx.isinf(x) mx.broadcast_arrays(x,y)[1] mx.kron(x,y) mx.outer(x,y) x.mean(1)
    x.std(0) mx.median(x,0) mx.logsumexp(x,0) mx.linalg.norm(x) mx.linalg.norm(x,3,0) x.argmax()
    mx.cumsum(x,0) mx.sort(x,0) mx.topk(x,1) mx.split(x,1)[0] mx.flip(x) x.view(mx.uint8) x@x.T
    mx.inner(x,x) mx.tensordot(x,x,2) x.at[0].add(1) mx.take(x,mx.array([-1]),0) nn.log_softmax(x)
    nn.losses.mse_loss(x,x*2) nn.losses.cosine_similarity_loss(x,y)""".split(),
)
@pytest.mark.parametrize("first", range(len(SHAPES)))
def test_a_shapeless_recording_keeps_no_fact_about_extents(source, first):
    function = eval(f"lambda x, y: {source}", {"mx": mx, "nn": nn})
    compiled = mx.compile(function, shapeless=True)
    for shapes in SHAPES[first:] + SHAPES[:first]:
        x, y = (mx.ones(shape).cumsum(1) for shape in shapes)
        assert compiled(x, y).tolist() == function(x, y).tolist()


@pytest.mark.parametrize("is_multiple", [False, True])
def test_a_compiled_step_follows_a_state_that_is_loaded_later(is_multiple):
    def run():
        model, optimizer = nn.Linear(2, 1), optim.Adam(optim.linear_schedule(0, 100, 100))
        if is_multiple:
            optimizer = optim.MultiOptimizer([optimizer, optim.SGD(0.1)], [lambda _, x: x.ndim > 1])
        state = [model.state, optimizer.state]
        step = mx.compile(lambda: optimizer.update(model, model.parameters()), state, state)
        return optimizer, step

    (earlier, earlier_step), (optimizer, step) = run(), run()
    for _ in range(10):
        earlier_step()
    step()
    optimizer.state = tree_unflatten(tree_flatten(earlier.state))
    for _ in range(4):
        step()
    assert (optimizer.step.item(), optimizer.learning_rate.item()) == (14, 13)
    assert earlier.step.item() == 10


class TestTheRandomState:
    def test_writing_a_key_back_repeats_the_draws(self):
        key = mx.array(mx.random.state[0])
        first = mx.random.normal((3,)).tolist()
        mx.random.state[0][:] = key
        assert mx.random.normal((3,)).tolist() == first
        mx.random.state[0] = key
        assert mx.random.normal((3,)).tolist() == first

    def test_an_operator_in_place_changes_it(self):
        mx.random.seed(5)
        key = mx.random.state[0]
        key += 1
        assert mx.random.state[0].tolist() == [1, 6]

    def test_a_copy_is_an_ordinary_array(self):
        mx.random.seed(5)
        for copy in (mx.array(mx.random.state[0]), pickle.loads(pickle.dumps(mx.random.state[0]))):
            copy[:] = copy + 1
            assert (copy.tolist(), mx.random.state[0].tolist()) == ([1, 6], [0, 5])

    def test_only_a_key_can_become_it(self):
        with pytest.raises(ValueError, match=r"^\[state\] A key is"):
            mx.random.state[0] = mx.zeros(2)


class TestADifferentiatedTree:
    def test_assignments_reach_the_caller(self):
        def function(tree):
            x, y, _ = tree["list"]
            tree["list"][0] = x * 2
            tree["list"][1] += 1
            tree["grown"].append(tree.pop("moved"))
            return x * y

        kept, moved = mx.array(7.0), mx.array(8.0)
        tree = {"list": [mx.array(3.0), mx.array(4.0), kept], "grown": [], "moved": moved}
        gradients = mx.grad(function)(tree)
        assert [g.item() for g in gradients["list"]] == [5, 3, 0]
        assert [x.item() for x in tree["list"]] == [6, 5, 7]
        assert tree["list"][2] is kept
        assert tree["grown"][0] is moved
        assert list(tree) == ["list", "grown"]

    def test_a_module_keeps_its_running_statistics(self):
        layer = nn.BatchNorm(1, momentum=1)
        mx.grad(lambda layer: layer(mx.array([[1.0], [3.0]])).sum())(layer)
        assert layer.running_mean.item() == 2

    def test_it_is_constant_where_the_function_captures_it(self):
        tree = [mx.array(3.0)]
        assert mx.grad(lambda given: given[0] * tree[0])(tree)[0].item() == 3
