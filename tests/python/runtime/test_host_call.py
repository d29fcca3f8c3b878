"""Python functions as nodes of a graph."""

import dataclasses
import errno
import gc
import sys
import threading
import traceback
import weakref

import ml_dtypes
import mlx_like.core as mx
import numpy as np
import pytest

from conftest import PATIENCE, eventually, through

DTYPES = {name: dtype for name, dtype in vars(mx).items() if isinstance(dtype, mx.Dtype)}


def returning(value, shape, dtype=mx.float32):
    return mx.host_call(lambda: value, [], [shape], [dtype])[0]


def raising(error):
    def culprit():
        raise error

    return mx.host_call(culprit, [], [()], [mx.float32])[0]


def test_it_runs_once_and_only_when_a_result_is_needed(device):
    calls = []

    def split(x, y):
        calls.append(threading.current_thread())
        return x + y, (x * y).sum()

    results = mx.host_call(split, [mx.arange(3) + 1, 2], [(3,), ()], [mx.int32, mx.float32])
    assert isinstance(results, list)
    mx.synchronize(mx.cpu)
    assert calls == []
    assert (results[1] * 2).item() == 24
    assert results[0].tolist() == [3, 4, 5]
    assert len(calls) == 1
    assert calls[0] is not threading.current_thread()


def test_calls_on_one_stream_run_in_the_order_of_their_evaluation(gate):
    order, stream = [], mx.new_stream(mx.cpu)
    results = [through(lambda i: order.append(int(i)) or i, mx.array(i), stream) for i in range(50)]
    gate.wait(1, stream)
    for result in reversed(results):
        mx.async_eval(result)
    gate.signal(1)
    mx.synchronize(stream)
    assert order == list(reversed(range(50)))


def test_calls_on_two_streams_run_side_by_side():
    both = threading.Barrier(2, timeout=PATIENCE)
    a, b = (through(lambda _: both.wait(), mx.array(0), mx.new_stream(mx.cpu)) for _ in range(2))
    assert (a + b).item() == 1


def test_graphs_of_one_structure_each_call_their_own_function(device):
    x = mx.arange(2)
    results = [(through(lambda v, i=i: v + i, x * 2) * 2).tolist() for i in range(20)]
    assert results == [[2 * i, 4 + 2 * i] for i in range(20)]


@pytest.mark.parametrize("size", [5, 300_001])
def test_between_device_ops_it_blocks_neither_the_caller_nor_other_streams(device, latch, size):
    y = through(latch, mx.arange(size) * 2, mx.new_stream(mx.cpu)) + 1
    mx.async_eval(y)
    assert latch.entered.wait(PATIENCE)
    assert mx.sum(mx.array([1, 2]), stream=mx.new_stream(device)).item() == 3
    assert not y.is_ready()
    latch.opened.set()
    np.testing.assert_array_equal(np.array(y), np.arange(size) * 2 + 1)


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_arrives_as_itself_and_returns(device, name):
    seen = []
    x = mx.array([[0, 1, 1], [1, 0, 0]]).astype(DTYPES[name])
    y = through(lambda view: seen.append(view) or view, x)
    assert (y.dtype, y.tolist()) == (x.dtype, x.tolist())
    assert type(seen[0]) is np.ndarray
    assert seen[0].dtype == (ml_dtypes.bfloat16 if name == "bfloat16" else np.dtype(name))


@pytest.mark.parametrize(
    "layout",
    [
        lambda xp, x: x.T,
        lambda xp, x: x[::-1, 1::2],
        lambda xp, x: x[1:],
        lambda xp, x: x[2, 3],
        lambda xp, x: x[:0],
        lambda xp, x: xp.broadcast_to(x[0], (2, 4)),
    ],
    ids=["transposed", "strided", "offset", "scalar", "empty", "broadcast"],
)
def test_any_layout_arrives_with_its_values(device, layout):
    x = mx.arange(12).reshape(3, 4) + 1
    mx.eval(x)
    expected = layout(np, np.arange(12).reshape(3, 4) + 1)
    np.testing.assert_array_equal(np.array(through(np.negative, layout(mx, x))), -expected)


def test_views_are_read_only_and_no_copies():
    seen, x = [], mx.array(np.arange(1000))
    mx.eval([through(lambda view: seen.append(view) or view, x) for _ in range(2)])
    assert np.shares_memory(*seen)
    with pytest.raises(ValueError, match="read-only"):
        seen[0][0] = 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        seen[0].flags.writeable = True


@pytest.mark.parametrize("size", [5, 300_001])
def test_a_view_that_is_kept_stays_valid(device, size):
    kept = []
    for i in range(10):
        x = mx.arange(size) + i
        mx.eval(through(lambda view: kept.append(view[1:]) or view, x * 2) + 1)
        mx.eval(through(lambda view: kept.append(view[1:]) or view, x))
        x[2] = -1
        mx.eval(x)
        mx.clear_cache()
    for i in range(10):
        np.testing.assert_array_equal(kept[2 * i], (np.arange(1, size) + i) * 2)
        np.testing.assert_array_equal(kept[2 * i + 1], np.arange(1, size) + i)


def test_a_result_is_copied_so_the_function_may_reuse_its_buffer():
    buffer = np.zeros(3, np.int32)
    results = [through(lambda v: np.add(v, 1, out=buffer), mx.full(3, i)) for i in range(3)]
    mx.eval(results)
    assert [result.tolist() for result in results] == [[1] * 3, [2] * 3, [3] * 3]


@pytest.mark.parametrize(
    ("value", "shape", "expected"),
    [
        (3, (), 3),
        (np.float16(3), (), 3),
        ([3], (), 3),
        ([3], (1,), [3]),
        ([[3]], (1,), [3]),
        ([[3]], (1, 1), [[3]]),
        ((1, 2), (2,), [1, 2]),
        ([], (0,), []),
        (np.arange(4).reshape(2, 2).T, (2, 2), [[0, 2], [1, 3]]),
        ((np.arange(2),), (2,), [0, 1]),
        ([np.arange(2), np.arange(2)], (2, 2), [[0, 1], [0, 1]]),
        (mx.array([1, 2]), (2,), [1, 2]),
        ([mx.array([1, 2])], (2,), [1, 2]),
    ],
)
def test_a_result_is_any_array_like_alone_or_in_a_sequence(value, shape, expected):
    result = returning(value, shape)
    assert (result.dtype, result.tolist()) == (mx.float32, expected)


@pytest.mark.parametrize(("number", "dtype"), [(1 + 2**-50, mx.float64), (2**62 + 1, mx.int64)])
@pytest.mark.parametrize(
    "form",
    [lambda n: [n, n], lambda n: np.full(2, n), lambda n: list(np.full(2, n))],
    ids=["list", "array", "list of NumPy scalars"],
)
def test_wide_numbers_lose_no_precision(number, dtype, form):
    assert returning(form(number), (2,), dtype).tolist() == [number] * 2
    assert returning(form(number)[0], (), dtype).item() == number


def test_a_wrong_shape_names_the_function_and_both_shapes():
    def tokenize(view):
        return np.zeros((3, 2))

    with pytest.raises(ValueError, match=r"\[host_call\].*tokenize") as caught:
        through(tokenize, mx.zeros((2, 3))).tolist()
    assert "(3, 2)" in str(caught.value)
    assert "(2, 3)" in str(caught.value)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_wrong_count_names_the_function_and_both_counts(count):
    def tokenize():
        return [1.0] * count or None

    with pytest.raises(ValueError, match=r"\[host_call\].*tokenize") as caught:
        mx.eval(mx.host_call(tokenize, [], [(), ()], [mx.float32] * 2))
    assert str(count) in str(caught.value)
    assert "2" in str(caught.value)


def test_a_result_that_is_no_array_is_a_type_error():
    with pytest.raises(TypeError, match=r"\[host_call\].*lambda.*not dict"):
        returning({}, ()).item()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((3, [], [()], [mx.int32]), TypeError),
        ((abs, mx.array([1, 2]), [()], [mx.int32]), TypeError),
        ((abs, [], [()], mx.int32), TypeError),
        ((abs, [], [(), ()], [mx.int32]), ValueError),
        ((abs, [], [(-1,)], [mx.int32]), ValueError),
        ((abs, [], [], []), ValueError),
    ],
)
def test_a_bad_argument_is_refused_when_the_op_is_built(arguments, error):
    with pytest.raises(error, match=r"\[host_call\]"):
        mx.host_call(*arguments)


def test_a_gpu_stream_is_refused(gpu):
    with pytest.raises(ValueError, match=r"\[host_call\].*CPU"):
        through(abs, mx.array(1), gpu)


def test_bfloat16_without_ml_dtypes_is_refused_when_the_op_is_built(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(ImportError, match=r"\[host_call\].*pip install ml_dtypes"):
        through(abs, mx.ones(2, mx.bfloat16))
    assert returning([1, 2], (2,), mx.bfloat16).tolist() == [1, 2]


class TwoPartError(Exception):
    def __init__(self, line, column):
        super().__init__(f"at {line}:{column}")
        self.line = line


class PrefixedError(Exception):
    def __init__(self, word):
        super().__init__(f"bad {word}")


@dataclasses.dataclass
class RecordError(Exception):
    code: int


@pytest.mark.parametrize(
    "error",
    [
        KeyError("word"),
        FileNotFoundError(errno.ENOENT, "gone", "a.txt"),
        TwoPartError(3, 4),
        PrefixedError("word"),
        RecordError(code=7),
        SystemExit(3),
        StopIteration(5),
    ],
    ids=lambda error: type(error).__name__,
)
def test_its_exception_reaches_every_reader_with_its_type_and_traceback(device, error):
    error.__cause__ = cause = LookupError()
    error.__traceback__ = None
    x = raising(error)
    depths = set()
    for read in 2 * [x.item, (x + 1).tolist, x.__repr__, x.__array__]:
        with pytest.raises(type(error)) as caught:
            read()
        assert type(caught.value) is type(error)
        assert (str(caught.value), vars(caught.value)) == (str(error), vars(error))
        assert caught.value.__cause__ is cause
        frames = traceback.extract_tb(caught.tb)
        assert frames[-1].name == "culprit"
        depths.add(len(frames))
    assert depths == {2}


def test_a_failure_keeps_nothing_of_its_readers_alive():
    def read():
        x = raising(KeyError())
        with pytest.raises(KeyError):
            x.item()
        return weakref.ref(x)

    array = read()
    gc.collect()
    assert array() is None


def test_a_function_is_not_called_with_a_failed_input():
    calls = []
    with pytest.raises(KeyError):
        through(calls.append, raising(KeyError())).item()
    assert calls == []


@pytest.mark.parametrize("is_evaluated", [False, True])
def test_the_function_is_released_while_the_main_thread_sleeps(is_evaluated):
    def function(view):
        return view

    released = threading.Event()
    weakref.finalize(function, released.set)
    y = through(function, mx.array(1))
    del function
    if is_evaluated:
        mx.eval(y)
    else:
        del y
    assert released.wait(PATIENCE)


def test_a_finaliser_of_the_function_may_evaluate():
    def function(view):
        return view

    values = []
    weakref.finalize(function, lambda: values.append(through(abs, mx.array(-2)).item()))
    y = through(function, mx.array(1))
    del function
    mx.async_eval(y)
    assert eventually(lambda: values == [2])


def test_an_eval_inside_it_works(device):
    earlier = mx.arange(3) * 2
    mx.async_eval(earlier)

    def inner(view):
        with mx.stream(device):
            total = (mx.array(view) + earlier).sum().item()
            return through(np.negative, mx.array(view) * total) + 1

    assert through(inner, mx.arange(3) + 1).tolist() == [-11, -23, -35]


@pytest.mark.parametrize(
    "wanted", ["its own result", "what needs its result", "later work on its stream", "its stream"]
)
def test_an_eval_inside_it_that_could_only_deadlock_raises(device, run_python, wanted):
    run_python(f"""
        stream, device = mx.new_stream(mx.cpu), mx.{device.type.name}
        wait = {{
            "its own result": lambda: y.item(),
            "what needs its result": lambda: mx.add(y, 1, stream=device).item(),
            "later work on its stream": lambda: mx.add(mx.array(1), 1, stream=stream).item(),
            "its stream": lambda: mx.synchronize(stream),
        }}[{wanted!r}]
        (y,) = mx.host_call(wait, [], [()], [mx.int32], stream)
        try:
            y.item()
        except RuntimeError as error:
            assert "host call" in str(error), error
        else:
            raise SystemExit("It returned.")
        assert mx.add(mx.array(1), 2, stream=stream).item() == 3
    """)


@pytest.mark.parametrize("dtype", [mx.float32, mx.int32])
def test_a_gradient_through_it_is_an_error_and_not_zero(dtype):
    def loss(x):
        return (mx.host_call(np.square, [x], [x.shape], [dtype])[0] * x).sum()

    with pytest.raises(ValueError, match=r"square.*stop_gradient"):
        mx.grad(loss)(mx.array([1.0, 2.0]))


def test_a_gradient_may_pass_beside_it(device):
    def loss(x):
        (mask,) = mx.host_call(lambda view: view > 1, [x], [x.shape], [mx.bool_])
        before, after = through(np.square, mx.stop_gradient(x)), through(np.square, x)
        return ((before + mx.stop_gradient(after) + mask) * x).sum()

    assert mx.grad(loss)(mx.array([1.0, 2.0])).tolist() == [2, 9]
