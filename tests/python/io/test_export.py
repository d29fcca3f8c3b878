"""Exported functions give what the originals give, and a bad file or call gets a clear error."""

import json
import random
import struct
from pathlib import Path

import mlx_like.core as mx
import numpy as np
import pytest

import mlx_like.nn as nn
import mlx_like.optimizers as optim
from conftest import through
from op_cases import CASES
from op_cases.case import to_numpy

VERSION_1 = Path(__file__).with_name("version_1.mlxfn")


def wave(*shape):
    return mx.array(np.sin(np.arange(np.prod(shape)) ** 2 % 1000).reshape(shape))


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def assert_same(results, expected, tolerance=0):
    for ours, wanted in zip(results, as_list(expected), strict=True):
        assert (ours.dtype, ours.shape) == (wanted.dtype, wanted.shape)
        if tolerance:
            np.testing.assert_allclose(to_numpy(ours), to_numpy(wanted), tolerance, tolerance)
        else:
            np.testing.assert_array_equal(to_numpy(ours), to_numpy(wanted))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "function.mlxfn"


@pytest.fixture
def round_trip(path):
    def imported(function, *args, **options):
        mx.export_function(path, function, *args, **options)
        return mx.import_function(path)

    return imported


ONE_CASE_OF_EACH_OP = {case.name.partition("-")[0]: case for case in CASES}


@pytest.mark.parametrize("case", ONE_CASE_OF_EACH_OP.values(), ids=ONE_CASE_OF_EACH_OP)
def test_an_op_gives_the_same_from_a_file(round_trip, case):
    inputs = [given.make(np.random.default_rng(0))[0] for given in case.inputs]
    imported = round_trip(lambda *inputs: case.op(mx, *inputs), *inputs)
    assert_same(imported(*inputs), case.op(mx, *inputs))


def attention(x, **options):
    q = x.reshape(1, 4, 8, 8)
    return mx.fast.scaled_dot_product_attention(q, q[:, :2] * 2, q[:, 2:], scale=0.3, **options)


def square(x):
    return x[:, :4] @ x[:, :4].T + 4 * mx.eye(4)


PICKS = np.array([1, 0])
# Functions of an array of shape (4, 64).
ROUTINES = {
    "scans": lambda x: [mx.cumsum(x, 0, reverse=True), mx.logcumsumexp(x, 1, inclusive=False)],
    "sorts": lambda x: [mx.sort(x, 0), mx.take_along_axis(x, mx.argsort(x), 1)],
    "selections": lambda x: [
        mx.topk(long := mx.tile(x, 20) * mx.arange(1280), 3),
        mx.partition(long, 5),
        mx.take_along_axis(long, mx.argpartition(long, -2), 1),
    ],
    "searches": lambda x: x * mx.vmap(lambda r: mx.searchsorted(mx.sort(r), r, "right"))(x),
    "convolution": lambda x: mx.conv1d(x.reshape(2, 32, 4), wave(6, 3, 2) * x[0, 0], 2, 1, 2, 2),
    "fourier": lambda x: [mx.fft.irfft2(mx.fft.rfft2(x), (4, 63)), mx.fft.ifft(mx.fft.fft(x)).real],
    "solve": lambda x: mx.linalg.solve(square(x), x),
    "factors": lambda x: [mx.linalg.cholesky(square(x)), *mx.linalg.qr(x), mx.linalg.pinv(x)],
    "spectra": lambda x: [mx.linalg.eigvalsh(square(x)), mx.linalg.svd(x, compute_uv=False)],
    "attention": lambda x: [attention(x, mask="causal"), attention(x, window_size=3)],
    "masked attention": lambda x: attention(x, mask=wave(8, 8) > -0.5, sinks=wave(4)),
    "quantized": lambda x: [
        mx.quantized_matmul(x, *mx.quantize(wave(8, 64), 32, 3), group_size=32, bits=3),
        mx.qqmm(x, *mx.quantize(wave(8, 64), mode="nvfp4")),
    ],
    "gathered": lambda x: [
        mx.gather_mm(x, wave(2, 64, 3) * x[0, 0], rhs_indices=PICKS),
        mx.gather_qmm(x, *mx.quantize(wave(2, 8, 64)), rhs_indices=PICKS),
    ],
    "layers": lambda x: mx.fast.rope(
        mx.fast.layer_norm(mx.fast.rms_norm(x, x[0], 1e-3), None, x[1], 1e-5)[None],
        32,
        traditional=False,
        base=1e4,
        scale=1,
        offset=3,
    ),
    "transforms": lambda x: mx.checkpoint(mx.compile(nn.gelu))(mx.depends(x, x + 1)).mean(0),
}


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("name", ROUTINES)
def test_a_routine_and_its_gradient_give_the_same_from_a_file(round_trip, name):
    def gradient_of(function):
        return mx.grad(lambda x: sum(y.square().sum() for y in as_list(function(x))))

    function, x = ROUTINES[name], wave(4, 64)
    imported = round_trip(function, mx.zeros_like(x))
    assert_same(imported(x), function(x), 1e-5)
    expected = gradient_of(function)(x)
    scale = abs(expected).max()
    assert_same([gradient_of(imported)(x) / scale], expected / scale, 1e-5)
    assert_same([round_trip(gradient_of(function), x)(x)[0] / scale], expected / scale, 1e-5)


def everything(x, names):
    results = [y for name in names for y in as_list(ROUTINES[name](x))]
    y = x.at[PICKS].maximum(x[2:] * 2)
    y[1:3, ::-2] = x[:2, :32]
    return [*results, mx.contiguous(y.T), mx.concatenate([y, x]).argmax(0), x.view(mx.int32) >> 30]


def test_a_file_of_the_first_version_still_runs():
    """Never write the file again: it stands for those that users have."""
    imported, names = mx.import_function(VERSION_1, return_metadata=True)
    assert_same(imported(x=wave(4, 64)), everything(wave(4, 64), json.loads(names)), 1e-3)


def test_arguments_go_by_position_and_by_name(round_trip):
    x, y = mx.array(5.0), mx.array([1, 2])
    for imported in (
        round_trip(lambda x, b, a: (x - a, b), x, b=y, a=y),
        round_trip(lambda x, b, a: (x - a, b), (x,), {"a": y, "b": y}),
    ):
        assert_same(imported(x, a=y, b=y + 1), [x - y, y + 1])
        assert_same(imported([x], {"b": y + 1, "a": y}), [x - y, y + 1])
    for args, kwargs in [((x, y, y), {}), ((y,), {"a": y, "b": y}), ((x,), {"a": y, "c": y})]:
        with pytest.raises(ValueError, match=r"exported for \[float32 \(\), a=int32 \(2,\), b="):
            imported(*args, **kwargs)
    with pytest.raises(TypeError, match="an array"):
        imported(5.0, a=y, b=y)


def test_several_recordings_share_their_constants(path):
    model = nn.Linear(256, 256)
    with mx.exporter(path, lambda x: model(x.reshape(-1, 256))) as exporter:
        exporter(mx.zeros(256))
        exporter(mx.zeros(512))
        with pytest.raises(RuntimeError, match="already"):
            exporter(mx.ones(512))
    with pytest.raises(RuntimeError, match="closed"):
        exporter(mx.zeros(768))
    assert path.stat().st_size < 1.1 * model.weight.nbytes
    for rows in (1, 2):
        assert_same(mx.import_function(path)(wave(rows * 256)), model(wave(rows, 256)))


def test_a_training_step_gives_the_same_from_a_file(round_trip):
    def step(x, weight):
        gradient = mx.grad(lambda w: nn.losses.cross_entropy(x @ w, mx.array([0, 1])).sum())(weight)
        return optim.Adam(0.1).apply_gradients({"w": gradient}, {"w": weight})["w"]

    arguments = wave(2, 4), wave(4, 3)
    assert_same(round_trip(step, *arguments)(*arguments), step(*arguments), 1e-6)


@pytest.mark.parametrize("shapeless", [False, True])
def test_a_step_from_a_file_is_rolled_back_if_it_fails(round_trip, shapeless):
    def step(ids, a, b):
        gradients = {"a": mx.array([0.0, 1.0, 2.0])[ids], "b": b}
        return list(optim.SGD(1.0).apply_gradients(gradients, {"a": a, "b": b}).values())

    weights = mx.array([5.0, 6.0]), mx.array([7.0])
    imported = round_trip(step, mx.array([0, 0]), *weights, shapeless=shapeless)
    assert [w.tolist() for w in imported(mx.array([1, 2]), *weights)] == [[4, 4], [0]]
    failed = imported(mx.array([1, 3]), *weights)
    with pytest.raises(IndexError):
        mx.eval(failed)
    assert_same(failed, weights)


def test_an_exporter_that_is_dropped_writes_its_file(path):
    mx.exporter(path, mx.exp)(mx.zeros(2))
    assert mx.import_function(path)(mx.zeros(2))[0].tolist() == [1, 1]


def test_a_shapeless_function_serves_other_extents(round_trip):
    layers = nn.Embedding(9, 8), nn.LayerNorm(8), nn.Linear(8, 4), nn.GELU(), nn.RMSNorm(4)

    def function(tokens):
        return mx.softmax(nn.Sequential(*layers)(tokens).mean(axis=1), axis=-1)

    imported = round_trip(function, mx.array([[1]]), shapeless=True)
    tokens = mx.arange(15).reshape(3, 5) % 9
    assert_same(imported(tokens), function(tokens))
    for unfit in (tokens[0], tokens[:0], tokens.astype(mx.int8)):
        with pytest.raises(ValueError, match="with any extents"):
            imported(unfit)


class GPT2(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(9, 16), nn.Embedding(50, 16)
        self.norms = [nn.LayerNorm(16) for _ in range(3)]
        self.qkv, self.out = nn.Linear(16, 48), nn.Linear(16, 16)
        self.mlp = nn.Sequential(nn.Linear(16, 64), nn.GELU("tanh"), nn.Linear(64, 16))

    def __call__(self, tokens, positions):
        x = self.tokens(tokens) + self.positions(positions)
        parts = mx.split(self.qkv(self.norms[0](x)), 3, axis=-1)
        q, k, v = (mx.unflatten(part, -1, (2, -1)).swapaxes(1, 2) for part in parts)
        seen = mx.fast.scaled_dot_product_attention(q, k, v, scale=0.35, mask="causal")
        x = x + self.out(seen.swapaxes(1, 2).flatten(2))
        return self.tokens.as_linear(self.norms[2](x + self.mlp(self.norms[1](x))))


@pytest.mark.parametrize("example", [(1, 1), (2, 16)])
def test_one_shapeless_transformer_serves_every_batch_and_length(device, round_trip, example):
    def prompt(batch, length):
        return mx.arange(batch * length).reshape(batch, length) % 9, mx.arange(length)

    model = GPT2()
    imported = round_trip(model, *prompt(*example), shapeless=True)
    for shape in (1, 1), (3, 4), (1, 50):
        assert_same(imported(*prompt(*shape)), model(*prompt(*shape)))


@pytest.mark.parametrize(
    ("function", "unfit", "cause"),
    [
        (lambda x: x.reshape(-1, 4), (3, 3), "cannot become"),
        (lambda x: x.reshape(-1, 6), (3, 4), "Use flatten and unflatten"),
        (lambda x: mx.split(x, 2, axis=1), (4, 3), "does not divide"),
    ],
)
def test_a_shapeless_reshape_or_split_refuses_what_does_not_fit(round_trip, function, unfit, cause):
    imported = round_trip(function, wave(2, 6), shapeless=True)
    assert_same(imported(wave(4, 6)), function(wave(4, 6)))
    with pytest.raises(ValueError, match=cause):
        imported(wave(*unfit))


@pytest.mark.parametrize(
    "function",
    [mx.var, mx.ones_like, lambda x: x[:2], lambda x: x.reshape(2, 3), mx.grad(mx.sum)],
)
def test_an_op_that_holds_an_extent_cannot_be_shapeless(path, function):
    with pytest.raises(ValueError, match="cannot be shapeless"):
        mx.export_function(path, function, mx.ones((2, 3)), shapeless=True)
    assert not path.exists()


def test_each_call_draws_new_numbers_from_the_state(round_trip):
    imported = mx.compile(round_trip(lambda: mx.random.normal((3,))))
    mx.random.seed(1)
    draws = [imported()[0] for _ in range(3)]
    mx.random.seed(1)
    assert_same(draws, [mx.random.normal((3,)) for _ in range(3)])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: through(np.negative, x), "cannot hold a host call"),
        (lambda x: mx.depends(x, through(np.negative, x)), "cannot hold a host call"),
        (lambda x: x * x.item(), "compile"),
        (lambda x: {"x": x}, "a list or tuple of arrays"),
        (None, "callable"),
    ],
)
def test_what_a_file_cannot_hold_is_refused(path, function, cause):
    with pytest.raises(ValueError, match=cause):
        mx.export_function(path, function, mx.ones(1))
    assert not path.exists()


def test_a_file_of_another_kind_is_named(tmp_path):
    (tmp_path / "theirs").write_bytes(struct.pack("<Q", 6) + b"0.32.5" + bytes(30))
    mx.save_safetensors(tmp_path / "plain", {"x": mx.ones(1)})
    mx.save_safetensors(tmp_path / "later", {}, {"format": "mlx_like function", "version": "2"})
    for name, cause in [
        ("theirs", "exported by MLX"),
        ("plain.safetensors", "no function"),
        ("later.safetensors", "version 2 of the format"),
    ]:
        with pytest.raises(ValueError, match=cause):
            mx.import_function(tmp_path / name)


def places_in(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places_in(tree[key])


@pytest.mark.parametrize("shapeless", [False, True])
def test_a_damaged_graph_runs_or_is_refused(tmp_path, path, shapeless):
    def regrouped(x):
        return mx.split(x.reshape(4, 8, -1).flatten(0, 1), 2)

    mx.export_function(path, regrouped, x=wave(4, 64), shapeless=True)
    sound_file = path if shapeless else VERSION_1
    constants, texts = mx.load(sound_file, format="safetensors", return_metadata=True)
    function, draws, refusals = json.loads(texts["function"]), random.Random(0), 0
    places = list(places_in(function))
    for _ in range(200):
        tree, key = draws.choice(places)
        sound = tree[key]
        near = [sound + 1, sound - 1] if type(sound) is int else []
        tree[key] = draws.choice([*near, *near, 0, -1, 2**40, True, None, [], "int8", "gather"])
        damaged = texts | {"function": json.dumps(function)}
        tree[key] = sound
        mx.save_safetensors(tmp_path / "f", constants, damaged)
        try:
            mx.eval(mx.import_function(tmp_path / "f.safetensors")(x=wave(4, 64)))
        except (ValueError, IndexError):
            refusals += 1
    assert 0 < refusals < 200
