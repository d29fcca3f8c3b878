"""A bad argument is refused when the op is built, in words that name the op and the values."""

import mlx_like.core as mx
import pytest

from conftest import spelled, through

attention = mx.fast.scaled_dot_product_attention


def z(*shape, dtype=mx.float32):
    return mx.zeros(shape, dtype)


def ints(*shape):
    return z(*shape, dtype=mx.int32)


# The op, a call of it, and what else the message must hold.
BAD_VALUES = [
    ("add", lambda: z(3, 4) + z(5), ["(3, 4)", "(5"]),
    ("maximum", lambda: mx.maximum(z(2, 3), z(3, 2)), ["(2, 3)", "(3, 2)"]),
    ("greater", lambda: z(2, 3) > z(3, 2), ["(2, 3)", "(3, 2)"]),
    ("where", lambda: mx.where(z(2) > 0, z(7, 3), z(3)), ["(2", "(7, 3)"]),
    ("bitwise_and", lambda: z(2) & z(2), ["float32"]),
    ("left_shift", lambda: z(2, dtype=mx.float16) << 1, ["float16"]),
    ("floor", lambda: mx.floor(z(2, dtype=mx.complex64)), ["complex64"]),
    ("erf", lambda: mx.erf(z(2, dtype=mx.complex64)), ["complex64"]),
    ("clip", lambda: mx.clip(z(2), None, None), []),
    ("view", lambda: z(3, dtype=mx.uint8).view(mx.float32), ["3", "float32"]),
    ("zeros", lambda: z(2, -3), ["(2, -3)"]),
    ("ones", lambda: mx.ones((2**40, 2**40)), [str(2**40)]),
    ("full", lambda: mx.full((2, 3), z(4)), ["(2, 3)", "(4"]),
    ("arange", lambda: mx.arange(0, 5, 0), ["0"]),
    ("arange", lambda: mx.arange(float("inf")), ["inf"]),
    ("linspace", lambda: mx.linspace(0, 1, -2), ["-2"]),
    ("eye", lambda: mx.eye(-3), ["-3"]),
    ("tril", lambda: mx.tril(z(3)), ["(3"]),
    ("reshape", lambda: z(3, 4).reshape(5, 2), ["(3, 4)", "(5, 2)"]),
    ("reshape", lambda: z(3, 4).reshape(-1, -1), ["(-1, -1)"]),
    ("reshape", lambda: z(0, 4).reshape(0, -1), ["(0, -1)"]),
    ("unflatten", lambda: mx.unflatten(z(3, 4), 1, (3, 2)), ["4", "(3, 2)"]),
    ("squeeze", lambda: mx.squeeze(z(1, 3), 1), ["(1, 3)"]),
    ("transpose", lambda: mx.transpose(z(2, 3), (0,)), ["(2, 3)"]),
    ("transpose", lambda: mx.transpose(z(2, 3), (1, 1)), ["1"]),
    ("broadcast_to", lambda: mx.broadcast_to(z(2, 3), (4, 3)), ["(2, 3)", "(4, 3)"]),
    ("concatenate", lambda: mx.concatenate([z(2, 3), z(2, 4)]), ["(2, 3)", "(2, 4)"]),
    ("concatenate", lambda: mx.concatenate([]), []),
    ("stack", lambda: mx.stack([z(2, 3), z(3, 2)]), ["(2, 3)", "(3, 2)"]),
    ("split", lambda: mx.split(z(7), 3), ["7", "3"]),
    ("split", lambda: mx.split(z(7), 0), ["0"]),
    ("repeat", lambda: mx.repeat(z(3), -2), ["-2"]),
    ("pad", lambda: mx.pad(z(3), -2), ["-2"]),
    ("pad", lambda: mx.pad(z(3), 1, "wrapped"), ["wrapped"]),
    ("take", lambda: mx.take(z(3), z(2)), ["float32"]),
    ("take_along_axis", lambda: mx.take_along_axis(z(3, 4), ints(2), 0), ["(3, 4)", "(2"]),
    ("put_along_axis", lambda: mx.put_along_axis(z(3), ints(2), z(5), 0), ["(2", "(5"]),
    ("sum", lambda: z(2, 3).sum((1, -1)), ["1"]),
    ("max", lambda: z(0, 3).max(0), ["(0, 3)"]),
    ("argmin", lambda: z(3, 0).argmin(1), ["(3, 0)"]),
    ("matmul", lambda: z(3, 4) @ z(5, 2), ["(3, 4)", "(5, 2)"]),
    ("matmul", lambda: z(2, 3, 4) @ z(5, 4, 2), ["(2, 3, 4)", "(5, 4, 2)"]),
    ("matmul", lambda: z() @ z(3), ["()"]),
    ("matmul", lambda: ints(2, 2) @ ints(2, 2), ["int32"]),
    ("addmm", lambda: mx.addmm(z(7), z(3, 4), z(4, 2)), ["(7", "(3, 2)"]),
    ("inner", lambda: mx.inner(z(2, 3), z(2, 4)), ["(2, 3)", "(2, 4)"]),
    ("tensordot", lambda: mx.tensordot(z(2, 3), z(4, 5), 1), ["(2, 3)", "(4, 5)"]),
    ("layer_norm", lambda: mx.fast.layer_norm(z(2, 8), z(5), None, 1e-5), ["8", "(5"]),
    ("rms_norm", lambda: mx.fast.rms_norm(z(2, 8), z(2, 8), 1e-5), ["(2, 8)"]),
    (attention.__name__, lambda: attention(z(2, 8), z(2, 8), z(2, 8), scale=1), ["(2, 8)"]),
    (
        attention.__name__,
        lambda: attention(z(1, 4, 2, 8), z(1, 3, 2, 8), z(1, 3, 2, 8), scale=1),
        ["(1, 4, 2, 8)", "(1, 3, 2, 8)"],
    ),
    (attention.__name__, lambda: attention(*[z(1, 1, 2, 8)] * 3, scale=1, mask="both"), ["both"]),
    ("uniform", lambda: mx.random.uniform(dtype=mx.int32), ["int32"]),
    ("normal", lambda: mx.random.normal((2,), key=z(5, dtype=mx.uint32)), ["(5"]),
    ("randint", lambda: mx.random.randint(0, 5, dtype=mx.float32), ["float32"]),
    ("grad", lambda: mx.grad(lambda x: x)(z(2, 3)), ["(2, 3)"]),
    ("vjp", lambda: mx.vjp(lambda x: x, [z(2, 3)], [z(4, 5)]), ["(2, 3)", "(4, 5)"]),
]

AXIS_OPS = {
    **{
        name: lambda x, axis, name=name: getattr(mx, name)(x, axis)
        for name in (
            *("sum", "prod", "max", "min", "all", "any", "mean", "var", "std", "argmax", "argmin"),
            *("softmax", "logsumexp", "squeeze", "expand_dims", "flip"),
        )
    },
    "swapaxes": lambda x, axis: mx.swapaxes(x, 0, axis),
    "moveaxis": lambda x, axis: mx.moveaxis(x, axis, 0),
    "transpose": lambda x, axis: mx.transpose(x, (0, axis)),
    "concatenate": lambda x, axis: mx.concatenate([x, x], axis),
    "stack": lambda x, axis: mx.stack([x, x], axis),
    "split": lambda x, axis: mx.split(x, 1, axis),
    "repeat": lambda x, axis: mx.repeat(x, 2, axis),
    "roll": lambda x, axis: mx.roll(x, 1, axis),
    "take": lambda x, axis: mx.take(x, ints(1), axis),
    "take_along_axis": lambda x, axis: mx.take_along_axis(x, ints(1, 1), axis),
    "categorical": mx.random.categorical,
}


def assert_names(error, op, values):
    message = str(error)
    assert message.startswith((f"[{op}] ", f"[random.{op}] ")), message
    assert [value for value in values if value not in message] == [], message


@pytest.mark.parametrize(("op", "build", "values"), BAD_VALUES, ids=[row[0] for row in BAD_VALUES])
def test_a_bad_shape_dtype_or_value_is_named(op, build, values):
    with pytest.raises(ValueError, match=op) as caught:
        build()
    assert_names(caught.value, op, values)


@pytest.mark.parametrize("axis", [7, -8])
@pytest.mark.parametrize("op", AXIS_OPS)
def test_a_bad_axis_is_both_a_value_error_and_an_index_error(op, axis):
    with pytest.raises(ValueError, match=op) as caught:
        AXIS_OPS[op](z(2, 3), axis)
    assert isinstance(caught.value, IndexError)
    assert_names(caught.value, op, [str(axis), "(2, 3)"])


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("index", [5, -6, 2**31 - 1])
@pytest.mark.parametrize(
    "op",
    [mx.take, lambda x, i: x.at[i].add(1), lambda x, i: mx.put_along_axis(x, i, x[:1], 0)],
    ids=["take", "at", "put_along_axis"],
)
def test_an_index_out_of_range_spoils_only_what_depends_on_it(op, index):
    x = mx.arange(5.0)
    bad = op(x, mx.array([0, index]))
    dependent, independent = bad.sum() + 1, x.sum() + 1
    mx.async_eval(bad, dependent, independent)
    for spoiled in (dependent, bad):
        with pytest.raises(IndexError, match=str(index)):
            spoiled.tolist()
    assert independent.item() == 11
    assert mx.take(x, mx.array([0, 4])).tolist() == [0, 4]


def test_a_step_that_fails_under_async_eval_spoils_only_what_is_computed_from_it(device):
    x = mx.arange(4) * 2
    bad = through(lambda view: 1 / 0, x)
    early, good = bad + 1, through(lambda view: view + 1, x) * 2
    mx.async_eval(early, good)
    assert good.tolist() == [2, 6, 10, 14]
    late = mx.sum(early, stream=mx.new_stream(device))
    for spoiled in (late, early, bad, mx.negative(late, stream=mx.cpu), bad[1:]):
        with pytest.raises(ZeroDivisionError):
            spoiled.tolist()
    assert (x + good).tolist() == [2, 8, 14, 20]


def test_synchronize_raises_a_failure_that_nobody_has_read_once():
    stream = mx.new_stream(mx.cpu)
    mx.async_eval(through(lambda view: 1 / 0, mx.array(1), stream))
    with pytest.raises(ZeroDivisionError):
        mx.synchronize(stream)
    mx.synchronize(stream)


def test_caches_evict_and_memory_stays_bounded_over_10_000_distinct_graphs(device, run_python):
    run_python(f"""
        import resource

        mx.set_default_device({spelled(device)})
        x = mx.array([[0, 1], [2, 3]])

        def run(numbers):
            before = mx.counters()["plan_misses"]
            for number in numbers:
                # Views make the graphs distinct, and leave their kernels few.
                y = x
                for bit in range(14):
                    y = y.T if number >> bit & 1 else mx.stop_gradient(y)
                assert (y + 1).tolist()[0][1] == 2 + number.bit_count() % 2
            return mx.counters()["plan_misses"] - before

        def megabytes():
            ours = mx.get_active_memory() + mx.get_cache_memory()
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10 + ours / 2**20

        assert run(range(5000)) == 5000
        halfway = megabytes()
        assert run(range(5000, 10_000)) == 5000
        assert megabytes() - halfway < 8, (halfway, megabytes())
        assert (run([9999]), run([1])) == (0, 1)
    """)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [("MLX_LIKE_BACKEND", "/absent/plugin.so", "plugin.so"), ("CUDA_VISIBLE_DEVICES", "", "")],
    ids=["no plugin", "no driver or device"],
)
def test_without_a_gpu_import_works_and_a_message_names_what_is_missing(
    run_python, monkeypatch, name, value, words
):
    monkeypatch.delenv("MLX_LIKE_BACKEND", raising=False)
    monkeypatch.setenv(name, value)
    run_python(f"""
        assert (mx.arange(3) * 2).tolist() == [0, 2, 4]
        reason = mx._gpu_unavailable_reason()
        assert reason and {words!r} in reason, reason
        try:
            mx.eval(mx.exp(mx.zeros(3), stream=mx.gpu))
        except (RuntimeError, ValueError) as error:
            assert reason in str(error), error
        else:
            raise SystemExit("It ran.")
    """)


@pytest.mark.usefixtures("device")
def test_running_out_of_memory_gives_the_size_and_leaves_the_device_usable():
    with pytest.raises(MemoryError, match=r"\d"):
        mx.eval(mx.arange(2**45, dtype=mx.int64) * 3)
    assert (mx.arange(4) * 3).tolist() == [0, 3, 6, 9]
