"""The interfaces of jvp, vmap, custom_function, checkpoint, depends and export_to_dot."""

import io
import weakref
from concurrent.futures import ThreadPoolExecutor

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import eventually, through

pytestmark = pytest.mark.usefixtures("device")

M = np.arange(6, dtype=np.float32).reshape(2, 3)


def same(actual, expected):
    np.testing.assert_allclose(np.array(actual), expected, rtol=1e-5, atol=1e-6)
    assert actual.shape == np.shape(expected)


def test_jvp_gives_each_output_a_tangent_of_its_own_dtype():
    x = mx.array([1.0, 2.0], mx.float16)
    outputs, tangents = mx.jvp(
        lambda x: (x * x, x > 1, mx.argmax(x), mx.ones(1)), [x], [mx.ones(2)]
    )
    assert [t.dtype for t in tangents] == [y.dtype for y in outputs]
    assert [t.tolist() for t in tangents] == [[2, 4], [False, False], 0, [0]]


@pytest.mark.parametrize("name", ["abs", "real", "imag", "conjugate", "exp", "square"])
def test_jvp_follows_a_complex_direction(name):
    z, t, h = np.complex64(0.3 + 0.4j), np.complex64(1 - 2j), 1e-6
    (tangent,) = mx.jvp(getattr(mx, name), [mx.array([z])], [mx.array([t])])[1]
    ahead, behind = (getattr(np, name)(complex(z) + step * complex(t)) for step in (h, -h))
    same(tangent, [(ahead - behind) / (2 * h)])


def test_jvp_checks_its_tangents():
    with pytest.raises(ValueError, match=r"\[jvp\] Primal 0 has shape \(2,\)"):
        mx.jvp(mx.exp, [mx.ones(2)], [mx.ones(3)])
    with pytest.raises(ValueError, match="1 primals, but 0 tangents"):
        mx.jvp(mx.exp, [mx.ones(2)], [])


def test_vmap_takes_axes_as_trees():
    def f(tree, scale):
        return {"y": tree["a"] * tree["b"][0] * scale, "c": tree["b"][0]}, tree["a"].sum()

    tree = {"a": mx.array(M), "b": [mx.array([1.0, 10.0])]}
    named, total = mx.vmap(f, ({"b": None, "a": -1}, None), ({"y": 1, "c": None}, 0))(tree, 2)
    same(named["y"], M * [[2], [20]])
    same(named["c"], [1, 10])
    same(total, M.sum(0))


@pytest.mark.parametrize("axes", [1, -1, (1,), [1]], ids=str)
def test_the_axis_of_a_lone_array_may_be_in_a_tuple(axes):
    same(mx.vmap(lambda x: x[::-1], axes, axes)(mx.array(M)), M[::-1])


def test_vmap_nests_and_repeats_what_is_shared():
    outer = mx.vmap(lambda a: mx.vmap(lambda b: (a * b, a))(mx.arange(3)))(mx.arange(2))
    assert [x.tolist() for x in outer] == [[[0, 0, 0], [0, 1, 2]], [[0, 0, 0], [1, 1, 1]]]


def test_vmap_of_no_examples_has_the_right_shapes():
    assert mx.vmap(lambda x: mx.softmax(x)[mx.argmax(x)] * x)(mx.ones((0, 3))).shape == (0, 3)


def test_vmap_over_keys_draws_what_each_key_would():
    def draw(key):
        return mx.random.normal((3,), key=key), mx.random.categorical(mx.zeros((2, 9)), key=key)

    keys = mx.random.split(mx.random.key(0), 4)
    for batched, loop in zip(mx.vmap(draw)(keys), zip(*map(draw, keys), strict=True), strict=True):
        assert mx.array_equal(batched, mx.stack(loop))


@pytest.mark.parametrize(
    ("function", "shapes", "error", "message"),
    [
        (mx.vmap(mx.exp, 2), [(2, 3)], IndexError, "Axis 2 of `in_axes`"),
        (mx.vmap(mx.exp, 0, 2), [(2, 3)], IndexError, "Axis 2 of `out_axes`"),
        (mx.vmap(mx.exp, None), [2], ValueError, "At least one"),
        (mx.vmap(mx.exp, 0, None), [2], ValueError, "needs an axis"),
        (mx.vmap(mx.exp, "0"), [2], ValueError, "only ints and None"),
        (mx.vmap(mx.exp, {"a": 0}), [2], ValueError, "another form"),
        (mx.vmap(mx.add), [2, 3], ValueError, "2 and 3"),
        (mx.vmap(mx.add, (0, 0, 0)), [2, 2], ValueError, "3 entries"),
        (mx.vmap(lambda x: (x, 1)), [2], ValueError, "only an array"),
        (mx.vmap(lambda x: x.tolist()), [2], ValueError, "compile or vmap"),
        (lambda x: mx.vmap(mx.exp)(a=x), [2], TypeError, "by position"),
    ],
)
def test_vmap_says_what_is_wrong(function, shapes, error, message):
    with pytest.raises(error, match=message):
        function(*map(mx.ones, shapes))


def tripled_backwards():
    f = mx.custom_function(lambda x: x * 1)
    return f.vjp(lambda _x, g, _y: 3 * g)


@pytest.mark.parametrize("around", [mx.vmap, mx.compile, mx.checkpoint, mx.custom_function])
def test_a_vjp_rule_survives_another_transform(around):
    f = around(around(tripled_backwards()))
    for _ in range(2):
        same(mx.grad(lambda x: f(x).sum())(mx.array(M)), np.full((2, 3), 3))


def test_a_transform_without_a_rule_sees_through_the_function():
    same(mx.jvp(tripled_backwards(), [mx.ones(1)], [mx.ones(1)])[1][0], [1])


def test_rules_get_trees_and_keywords():
    @mx.custom_function
    def f(tree, n, y, *, gain):
        return {"out": tree["x"] * y, "unused": y}

    @f.vjp
    def _(primals, cotangents, outputs, *, gain):
        assert (primals[1], cotangents["unused"].item(), outputs["out"].item()) == (7, 0, 6)
        return {"x": gain * cotangents["out"]}, None, None

    gradients = mx.grad(lambda x, y: f({"x": x}, 7, y, gain=5)["out"], (0, 1))
    assert [g.item() for g in gradients(mx.array(2.0), mx.array(3.0))] == [5, 0]


def test_a_vmap_rule_replaces_the_function():
    f = mx.custom_function(mx.add)

    @f.vmap
    def _(inputs, axes):
        assert axes == (0, None)
        return (inputs[0] - inputs[1]).T, 1

    same(mx.vmap(f, (0, None))(mx.array(M), mx.ones(3)), M - 1)


def test_a_rule_that_gives_the_wrong_arrays_is_refused():
    f = mx.custom_function(mx.exp)
    f.vjp(lambda _x, g, _y: g[:1]).jvp(lambda _x, t: (t, t)).vmap(lambda x, axis: (x[:1], axis))
    x = mx.ones(2)
    with pytest.raises(ValueError, match=r"vjp rule has shape \(1,\)"):
        mx.vjp(f, [x], [x])
    with pytest.raises(ValueError, match="jvp rule gives 2 arrays"):
        mx.jvp(f, [x], [x])
    with pytest.raises(ValueError, match=r"vmap rule is float32 of shape \(1,\)"):
        mx.vmap(f)(x)


def test_a_rule_is_released_once_another_thread_has_evaluated_its_graph():
    def rule(_x, g, _y):
        return g

    f = mx.custom_function(mx.exp).vjp(rule)
    (y,), _ = mx.vjp(f, [mx.zeros(1)], [mx.ones(1)])
    alive = weakref.ref(rule)
    del f, rule
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(y.item).result() == 1
    assert eventually(lambda: alive() is None)


def test_a_host_call_has_no_tangent_but_can_be_mapped():
    def f(x):
        return through(lambda row: [row[::-1]], x)

    same(mx.vmap(f)(mx.array(M)), M[:, ::-1])
    with pytest.raises(ValueError, match=r"\[jvp\].*custom_function"):
        mx.jvp(f, [mx.ones(2)], [mx.ones(2)])


def test_checkpoint_differentiates_what_it_captures_and_may_evaluate():
    def loss(w):
        def inner(x, *, power):
            y = x * w
            return {"y": y**power if y.item() > 0 else y}

        return mx.checkpoint(inner)(w + 1, power=2)["y"]

    assert mx.grad(loss)(mx.array(1.0)).item() == 12


@pytest.mark.parametrize("around", [lambda f: f, mx.compile], ids=["plain", "compiled"])
def test_checkpoint_recomputes_with_the_same_random_numbers(around):
    f = around(mx.checkpoint(lambda x: x * mx.random.uniform(shape=x.shape)))
    for _ in range(2):
        (y,), (gradient,) = mx.vjp(f, [mx.ones(4)], [mx.ones(4)])
        assert mx.array_equal(y, gradient)


def test_checkpoint_lowers_the_peak_of_memory():
    def block(x, w):
        for _ in range(8):
            x = mx.tanh(x @ w)
        return x

    def peak_and_gradients(layer):
        def loss(weights):
            y = x
            for w in weights:
                y = layer(y, w)
            return y.sum()

        mx.synchronize()
        mx.clear_cache()
        mx.reset_peak_memory()
        before = mx.get_active_memory()
        results = mx.value_and_grad(loss)(weights)
        mx.eval(results)
        return mx.get_peak_memory() - before, results[1]

    # Enough rows that cuBLAS's workspace is small beside them.
    x, weights = mx.random.normal((32768, 8)), [mx.random.normal((8, 8)) / 3 for _ in range(8)]
    mx.eval(x, weights)
    (kept, expected), (recomputed, gradients) = map(
        peak_and_gradients, (block, mx.checkpoint(block))
    )
    assert recomputed < kept / 2
    for gradient, wanted in zip(gradients, expected, strict=True):
        np.testing.assert_allclose(np.array(gradient), np.array(wanted), rtol=1e-4, atol=1e-4)


def test_depends_waits_for_a_host_call_that_nothing_reads(latch):
    y = mx.depends(mx.array([1, 2]), through(latch, mx.ones(1)))
    mx.async_eval(y)
    assert latch.entered.wait(60)
    assert not y.is_ready()
    latch.opened.set()
    assert y.tolist() == [1, 2]


def test_depends_computes_its_dependencies_and_copies_nothing(capsys):
    x, other = mx.array([1.0, 2.0]), mx.array([3.0])
    held = other + 1
    outputs = mx.depends((x, x), [held, mx.ones(0)])
    mx.explain(outputs)
    assert "1 kernel," in capsys.readouterr().out
    mx.eval(outputs)
    mx.synchronize()
    assert held.is_ready()
    assert [y.tolist() for y in outputs] == [[1, 2], [1, 2]]


@pytest.mark.parametrize(
    "pick",
    [lambda x, i: mx.take_along_axis(x, i[:, None], -1), lambda x, i: x[mx.arange(len(i)), i]],
    ids=["take_along_axis", "arange"],
)
def test_the_gradient_of_a_cross_entropy_is_one_kernel(pick, counted):
    targets = mx.array([-1, 1])
    gradient = mx.grad(lambda x: mx.logsumexp(x, -1).sum() - pick(x, targets).sum())(mx.array(M))
    assert counted(gradient)["kernels"] == 1
    same(gradient, np.exp(M) / np.exp(M).sum(-1, keepdims=True) - np.eye(3)[[2, 1]])


def test_export_to_dot_writes_to_paths_and_files_and_evaluates_nothing(tmp_path):
    x = mx.array([1.0, 2.0])
    y = mx.exp(x).sum()
    names = {'a "b" \\N &lt;\né': x}
    text, binary = io.StringIO(), io.BytesIO()
    for file in text, binary, tmp_path / "graph.dot":
        mx.export_to_dot(file, [y], **names)
    graph = text.getvalue()
    assert graph.encode() == binary.getvalue() == (tmp_path / "graph.dot").read_bytes()
    assert r'label="a \"b\" \\N &amp;lt;\né = input\nfloat32 (2,)"' in graph
    assert (graph.count("->"), 'label="exp' in graph, y.is_ready()) == (3, True, False)
    with pytest.raises(ValueError, match=r"\[export_to_dot\]"):
        mx.export_to_dot(3, y)
