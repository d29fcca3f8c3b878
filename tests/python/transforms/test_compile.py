"""`compile`: when it traces, and that a replay is what the function would have built."""

import collections
import copy
import gc
import inspect
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import through
from mlx_like import nn, optimizers

pytestmark = pytest.mark.usefixtures("device")


class Counted:
    """A compiled function that counts its traces."""

    def __init__(self, function, **options):
        self.traces = 0

        def counting(*args, **kwargs):
            self.traces += 1
            return function(*args, **kwargs)

        self.call = mx.compile(counting, **options)

    def __call__(self, *args, **kwargs):
        return self.call(*args, **kwargs)


def ramp(*shape):
    return mx.arange(float(np.prod(shape))).reshape(shape) / 8


def test_a_function_is_traced_once_for_each_shape_and_dtype():
    f = Counted(lambda x: x * 2)
    for _ in range(2):
        for x in mx.ones(2), mx.ones(3), mx.ones(3, mx.int32), mx.array(1.5):
            assert mx.array_equal(f(x), x * 2)
    assert f.traces == 4


def test_constants_and_the_form_of_the_arguments_are_part_of_the_key():
    f = Counted(lambda x, *args, **kwargs: (x, repr((args, kwargs))))
    constants = [1, 1.0, True, 0.0, -0.0, 2**70, 2**71, "a", "b", "é€", None, [1], (1,), {"k": 1}]
    for _ in range(2):
        for constant in constants:
            assert f(mx.ones(1), constant)[1] == repr(((constant,), {}))
        assert f(mx.ones(1), a=1)[1] != f(mx.ones(1), b=1)[1]
    assert f.traces == len(constants) + 2


def test_an_argument_that_is_no_constant_is_refused():
    with pytest.raises(ValueError, match=r"\[compile\].*holds object"):
        mx.compile(lambda x, _: x)(mx.ones(1), object())


def test_trees_keep_their_form():
    Pair = collections.namedtuple("Pair", "a b")
    f = mx.compile(
        lambda pair, *, scale: {"sum": [pair.a + pair.b * scale["s"]], "in": pair, "n": 3}
    )
    for value in 1.0, 2.0:
        result = f(Pair(mx.array(value), mx.array(2.0)), scale={"s": mx.array(10.0)})
        assert (result["sum"][0].item(), result["in"].a.item(), result["n"]) == (
            value + 20,
            value,
            3,
        )


def test_a_method_sees_its_own_instance():
    class Plain:
        activation = mx.compile(lambda x: -x)

        def __init__(self, gain):
            self.gain = gain

        @mx.compile
        def apply(self, x):
            return self.activation(x) * self.gain

    class Module(dict):
        @partial(mx.compile, shapeless=True)
        def apply(self, x):
            return x * self["weight"] + self.offset

    assert [Plain(gain).apply(mx.array(1)).item() for gain in (2, 3)] == [-2, -3]
    module = Module()
    for weight, module.offset in (2, 0), (3, 0), (3, 1):
        module["weight"] = mx.array(weight)
        assert module.apply(mx.array(1)).item() == weight + module.offset


def test_it_looks_like_its_function_and_is_copied_as_one():
    def scaled(x, factor=2):
        """Scales."""

    f = mx.compile(scaled)
    assert (f.__name__, f.__doc__) == ("scaled", "Scales.")
    assert inspect.signature(f) == inspect.signature(scaled)
    assert copy.deepcopy([f])[0] is f


def test_captured_arrays_are_constant_unless_they_are_inputs():
    state = {"w": mx.array(1)}
    frozen = mx.compile(lambda: state["w"] * 2)
    live = mx.compile(lambda: state["w"] * 2, inputs=state)
    original = state["w"]
    assert (frozen().item(), live().item()) == (2, 2)
    assert state["w"] is original
    state["w"] = mx.array(5)
    assert (frozen().item(), live().item()) == (2, 10)


def test_a_lazy_captured_array_is_computed_once():
    runs = []
    weight = through(lambda x: runs.append(1) or [x], mx.ones(2))
    f = mx.compile(lambda x: x + weight)
    assert [f(mx.array(n)).tolist() for n in (1, 2)] == [[2, 2], [3, 3]]
    assert runs == [1]


def test_state_is_updated_and_may_grow():
    model, moments = {"w": [mx.array(0.0)], "pair": (mx.array(1), "tag")}, {}
    state = [model, moments]

    def step(g):
        moments["m"] = moments.get("m", 0) + g
        model["w"][0] -= moments["m"]
        model["pair"] = (model["pair"][0] * 2, "tag")

    f = Counted(step, inputs=state, outputs=state)
    before = model["w"][0]
    for _ in range(4):
        f(mx.array(1.0))
    assert (model["w"][0].item(), model["pair"][0].item(), f.traces) == (-10, 16, 2)
    assert before.item() == 0
    moments.clear()
    f(mx.array(1.0))
    assert (model["w"][0].item(), moments["m"].item()) == (-11, 1)


def test_state_is_read_and_written_by_its_keys_in_any_order():
    state = {"a": mx.array(1), "b": mx.array(20)}

    def count():
        state["a"] = state.pop("a") + 1

    read, count = mx.compile(lambda: state["a"], state), mx.compile(count, state, state)
    for expected in range(1, 6):
        assert (read().item(), state["b"].item()) == (expected, 20)
        count()
        if expected % 2:
            state["b"] = state.pop("b")


def test_the_settings_of_a_model_among_the_inputs_take_effect():
    model, x = nn.Sequential(nn.Linear(2, 64), nn.Dropout(0.5)), mx.ones(2)
    state = {"model": model.state, "scale": 1, "random": mx.random.state}
    f = Counted(lambda x: model(x) * state["scale"], inputs=state)
    for _ in range(2):
        model.train()
        assert not f(x).all()
        model.eval()
        assert mx.allclose(f(x), model(x))
    assert f.traces == 2
    state["scale"] = 3
    assert mx.allclose(f(x), 3 * model(x))


@pytest.mark.parametrize("is_argument", [False, True])
def test_a_parameter_that_is_frozen_later_gets_no_gradient(is_argument):
    model = nn.Linear(2, 2)

    def gradients(model):
        return nn.value_and_grad(model, lambda: model(mx.ones(2)).sum())()[1]

    if is_argument:
        f = partial(mx.compile(gradients), model)
    else:
        f = mx.compile(partial(gradients, model), inputs=model.state)
    assert f().keys() == {"weight", "bias"}
    model.freeze(keys="bias")
    assert f().keys() == {"weight"}


def test_a_compiled_training_step_equals_the_plain_one():
    def losses(wrap, around_layer):
        mx.random.seed(0)
        model = nn.Sequential(nn.Linear(3, 8), nn.GELU(), nn.Dropout(0.2), nn.Linear(8, 4))
        optimizer = optimizers.AdamW(optimizers.cosine_decay(0.1, 10))

        def forward(parameters, x):
            model.update(parameters)
            return model(x)

        def loss(x, y):
            logits = around_layer(forward)(model.trainable_parameters(), x)
            return nn.losses.cross_entropy(logits, y, reduction="mean")

        def step(x, y):
            value, gradients = nn.value_and_grad(model, loss)(x, y)
            optimizer.update(model, gradients)
            return value

        state = [model.state, optimizer.state, mx.random.state]
        step = wrap(step, inputs=state, outputs=state)
        return [step(ramp(4, 3), mx.arange(4)).item() for _ in range(5)]

    plain = losses(lambda f, **_: f, lambda f: f)
    assert losses(mx.compile, lambda f: f) == plain
    assert losses(mx.compile, mx.checkpoint) == pytest.approx(plain, rel=1e-4)


def test_outputs_alone_are_filled_on_each_call():
    seen = []
    f = mx.compile(lambda x: seen.append(x + 1), outputs=seen)
    for value in 1, 2:
        f(mx.array(value))
        assert [a.item() for a in seen] == [value + 1]


def test_evaluating_inside_raises_and_leaves_the_state_whole():
    state = [mx.array(1.0)]
    with pytest.raises(ValueError, match=r"\[eval\].*compile or vmap"):
        mx.compile(lambda x: (x * state[0]).item(), inputs=state, outputs=state)(mx.array(2.0))
    assert state[0].item() == 1


def draws(x):
    return x + mx.random.normal(x.shape) * mx.random.uniform(shape=x.shape)


@pytest.mark.parametrize("nested", [False, True])
def test_draws_equal_those_of_the_plain_function(nested):
    inner = mx.compile(draws) if nested else draws
    f = Counted(lambda x: inner(inner(x)), inputs=mx.random.state, outputs=[mx.random.state])
    results = []
    for function in f, lambda x: draws(draws(x)):
        mx.random.seed(3)
        results.append([function(mx.zeros(3)).tolist() for _ in range(3)])
        results[-1].append(mx.random.state[0].tolist())
    assert results[0] == results[1]
    assert results[0][0] != results[0][1]
    assert f.traces == 1


def test_a_function_that_seeds_does_so_on_each_call():
    f = mx.compile(lambda: mx.random.seed(1) or mx.random.uniform())
    assert len({(f().item(), mx.random.uniform().item()) for _ in range(3)}) == 1


def test_each_thread_draws_from_its_own_state():
    f = mx.compile(draws, inputs=mx.random.state, outputs=mx.random.state)

    def run(function, seed):
        mx.random.seed(seed)
        return [function(mx.zeros(2)).tolist() for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(partial(run, f), range(8))) == list(
            pool.map(partial(run, draws), range(8))
        )


def test_a_replay_uses_the_streams_that_the_function_would(device, capsys):
    fixed = mx.new_stream(device)

    def function(x):
        return mx.exp(mx.sin(mx.cos(x + mx.arange(2), stream=fixed), stream=mx.cpu))

    f = mx.compile(function)
    x = mx.array([1.0, 2.0])
    for cpu in mx.new_stream(mx.cpu), mx.new_stream(mx.cpu):
        for default in fixed, mx.new_stream(device), fixed:
            with mx.stream(cpu), mx.stream(default):
                mx.explain(f(x))
                replayed = capsys.readouterr().out
                mx.explain(function(x))
                assert replayed == capsys.readouterr().out
                assert repr(default) in replayed


SIX, TWENTY_ONE = ramp(6), ramp(21)
FREE_OF_EXTENTS = {
    "swiglu": lambda x: x * mx.sigmoid(x) * x.astype(mx.float16),
    "reductions": lambda x: mx.softmax(x, axis=-1) + x.sum(0) - mx.logsumexp(x, 1, keepdims=True),
    "views": lambda x: mx.concatenate([x.T, x.T], axis=1)[None, ..., None].squeeze(0),
    "means": lambda x: x.mean(-1, keepdims=True) + x.mean(),
    "matmul": lambda x: x @ x.T,
    "gather": lambda x: x[mx.argmax(x, 0)],
    "nested": mx.compile(lambda x: mx.where(x > 0.3, x, 0), shapeless=True),
    "merged axes": lambda x: x.reshape(-1) + x.T.flatten(),
    "a reshape of a constant": lambda x: x[..., None, None] * TWENTY_ONE.reshape(-1, 7),
    "a split axis": lambda x: mx.unflatten(x[..., None] * TWENTY_ONE, -1, (7, -1)),
    "equal parts": lambda x: mx.split(mx.concatenate([x, -x, 2 * x], axis=1), 3, axis=1)[2],
    "mapped": mx.vmap(lambda x: mx.split((x[:, None] * SIX).flatten(), 3)[1]),
    "a norm of fixed rows": lambda x: mx.fast.layer_norm(x[..., None] * SIX, SIX, None, 1),
}
WITH_EXTENTS = {
    "a variance": lambda x: x.var(-1),
    "norm": lambda x: mx.fast.rms_norm(x, None, 1e-3),
    "a reshape by an extent": lambda x: x.reshape(x.shape[0], -1, 1),
    "a reshape by a part of an extent": lambda x: mx.stack([x, x]).reshape(2 * len(x), -1),
    "a reshape by a product of extents": lambda x: (x.T[..., None] * SIX).reshape(-1, 6 * len(x)),
    "as many parts as rows": lambda x: mx.split(mx.concatenate([x] * 12), len(x))[-1],
    "a reshape that changed nothing": lambda x: x.reshape(-1, 2 if x.size % 2 == 0 else 1),
    "a slice that took everything": lambda x: x[:1],
    "a part that was empty": lambda x: mx.concatenate([x, mx.split(x, [1])[1]]),
    "a cumulative sum": lambda x: mx.cumsum(x, 0),
    "a sort": lambda x: mx.sort(-x, 0),
    "the only row": lambda x: x[-1],
    "squeeze": lambda x: x.T[None].squeeze(),
    "a number from the shape": lambda x: x.flatten() / x.shape[0],
    "the size of a result": lambda x: x + (x @ x.T).size,
    "a shape that an inner function captures": lambda x: mx.compile(
        lambda y: y * x.shape[0], shapeless=True
    )(x),
    "the length": lambda x: x * len(x),
    "a count of rows": lambda x: x + sum(1 for _ in x),
    "zeros_like": mx.zeros_like,
    "a draw": lambda x: mx.random.uniform(shape=x.shape, key=mx.random.key(0)),
    "a gradient": mx.grad(lambda x: (x * x.T.sum(0, keepdims=True).T).sum()),
    "nested": mx.compile(lambda x: x * len(x)),
}
SHAPES = [(1, 2), (3, 2), (4, 5), (2, 1), (3, 2)]


@pytest.mark.parametrize("name", FREE_OF_EXTENTS)
def test_a_shapeless_function_is_traced_once_for_all_extents(name):
    f = Counted(FREE_OF_EXTENTS[name], shapeless=True)
    for shape in SHAPES:
        assert mx.array_equal(f(ramp(*shape)), FREE_OF_EXTENTS[name](ramp(*shape)))
    assert f.traces == 1


@pytest.mark.parametrize("name", WITH_EXTENTS)
def test_a_shapeless_function_that_holds_an_extent_is_traced_again(name):
    f = mx.compile(WITH_EXTENTS[name], shapeless=True)
    for shape in SHAPES:
        assert mx.array_equal(f(ramp(*shape)), WITH_EXTENTS[name](ramp(*shape)))


def test_extents_that_trade_places_are_not_taken_for_constants():
    f = mx.compile(lambda x: mx.unflatten(x.flatten(), 0, (-1, x.shape[1])), shapeless=True)
    assert [f(ramp(*shape)).shape for shape in [(2, 6), (3, 4)]] == [(2, 6), (3, 4)]


@pytest.mark.parametrize("mask", [None, "causal", "array"])
def test_a_shapeless_transformer_layer_is_traced_once(mask):
    layer = nn.TransformerEncoderLayer(32, 2)

    def function(x, seen):
        return layer(x, seen if mask == "array" else mask)

    f = Counted(function, shapeless=True)
    for batch, length in (1, 1), (2, 9), (3, 2), (1, 40):
        arguments = mx.sin(ramp(batch, length, 32) * 99), mx.tri(length, dtype=mx.bool_).T
        assert mx.array_equal(f(*arguments), function(*arguments))
    assert f.traces == 1


def test_shapeless_attention_checks_new_extents_and_has_a_gradient():
    def attend(q, k):
        return mx.fast.scaled_dot_product_attention(q, k, k, scale=1, mask="causal")

    f = mx.compile(attend, shapeless=True)
    for queries, keys in (6, 6), (7, 9), (9, 7):
        q, k = ramp(1, 4, queries, 8), ramp(1, 2, keys, 8)
        assert mx.array_equal(f(q, k), attend(q, k))
        ours, expected = (mx.grad(lambda *a, g=g: g(*a).sum(), 1)(q, k) for g in (f, attend))
        assert mx.allclose(ours, expected, atol=1e-5)
    with pytest.raises(ValueError, match="whole number of query heads"):
        f(ramp(1, 3, 6, 8), ramp(1, 2, 6, 8))


def test_shapes_that_do_not_fit_raise_the_error_of_the_op():
    f = mx.compile(mx.add, shapeless=True)
    assert f(mx.ones(2), mx.ones(2)).shape == (2,)
    assert f(mx.ones(0), mx.ones(1)).shape == (0,)
    with pytest.raises(ValueError, match=r"\[add\]"):
        f(mx.ones(2), mx.ones(3))


def test_a_shapeless_vecdot_does_not_broadcast_the_summed_axis():
    f = mx.compile(mx.vecdot, shapeless=True)
    assert f(mx.ones(3), mx.ones(3)).item() == 3
    with pytest.raises(ValueError, match="differ on axis"):
        f(mx.ones(3), mx.ones(1))


def test_a_captured_tracer_is_never_kept():
    weight = [None]
    f = mx.compile(lambda x: x * weight[0])

    def loss(w):
        weight[0] = w
        return f(mx.array(3.0)) * w

    assert [mx.grad(loss)(mx.array(w)).item() for w in (1.0, 2.0)] == [6, 12]


def test_the_cache_is_bounded():
    f = Counted(lambda x, n: x + n)
    for n in [*range(200), 199, 0]:
        f(mx.array(0), n)
    assert f.traces == 201


def test_a_large_step_keeps_its_recordings_for_every_length_of_a_data_set():
    def step(x):
        for _ in range(5000):
            x = -x
        return x

    f = Counted(step)
    for length in 2 * [*range(32, 2049, 32)]:
        f(mx.zeros(length))
    assert f.traces == 64


def test_recordings_of_one_structure_keep_their_own_scalars():
    f = mx.compile(lambda x: (x + 1) * len(x) + 2)
    for length in (3, 5, 3, 1, 5):
        assert f(mx.ones(length)).tolist() == [2 * length + 2] * length


def test_a_model_that_holds_its_compiled_method_is_collected():
    class Model(dict):
        def run(self, x):
            return x, self

    model = Model()
    model.step = mx.compile(model.run, inputs=model)
    model.step(mx.ones(1))
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_it_can_be_disabled(run_python):
    run_python("""
        import os
        os.environ["MLX_DISABLE_COMPILE"] = "1"
        calls = []
        f = mx.compile(lambda: calls.append(1))
        for switch, count in (int, 2), (mx.enable_compile, 3), (mx.disable_compile, 5):
            switch(), f(), f()
            assert len(calls) == count
    """)
