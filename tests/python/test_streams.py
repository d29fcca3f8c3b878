"""Streams as Python sees them. Events set the order; a test that blocks its caller hangs."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import mlx_like.core as mx
import pytest

from conftest import needs_gpu

EDGES = [
    pytest.param(
        getattr(mx, a), getattr(mx, b), id=f"{a} to {b}", marks=needs_gpu if "gpu" in a + b else ()
    )
    for a, b in itertools.product(("cpu", "gpu"), repeat=2)
]

# Each waits for `y`, which `gate` holds on `stream`.
WAITS = [
    "mx.eval(y)",
    "y.item()",
    "y.tolist()",
    "bool(y)",
    "repr(y)",
    "np.array(y)",
    "mx.synchronize(stream)",
    "gate.synchronize(1)",
]


def held_program(device):
    """The start of a program, whose `hold()` queues `y` behind a gate."""
    return f"""
        import os, signal, sys, threading
        import numpy as np

        def hold():
            gate, stream = mx.Event(), mx.new_stream(mx.{"cpu" if device == mx.cpu else "gpu"})
            gate.wait(1, stream)
            y = mx.add(mx.array(1.0), 2, stream=stream)
            mx.async_eval(y)
            return gate, stream, y

        def once_the_caller_waits(action):
            # With so long a switch interval, the thread runs only when a wait releases the GIL.
            sys.setswitchinterval(1000)
            started = threading.Event()
            threading.Thread(target=lambda: (started.wait(), action())).start()
            started.set()
    """


def test_nothing_runs_until_it_is_asked_for(device):
    y = mx.arange(4) * 2
    mx.synchronize(device)
    assert not y.is_ready()
    mx.eval(y)
    assert y.is_ready()


@pytest.mark.parametrize(("source", "target"), EDGES)
def test_async_eval_returns_while_its_input_is_held(source, target, gate):
    producer, consumer = mx.new_stream(source), mx.new_stream(target)
    gate.wait(1, producer)
    x = mx.exp(mx.zeros(4, stream=producer), stream=producer)
    y = mx.add(x, 1, stream=consumer)
    mx.async_eval(y)
    assert not x.is_ready()
    assert not y.is_ready()
    gate.signal(1)
    assert y.tolist() == [2] * 4


@pytest.mark.parametrize(("source", "target"), EDGES)
def test_thousands_of_evaluations_queue_behind_an_unsignalled_event(source, target, gate):
    producer, consumer = mx.new_stream(source), mx.new_stream(target)
    gate.wait(1, producer)
    x = mx.add(mx.array([0, 1]), 1, stream=producer)
    for _ in range(3000):
        x = mx.add(x, 1, stream=consumer)
        mx.async_eval(x)
    assert not x.is_ready()
    gate.signal(1)
    assert x.tolist() == [3001, 3002]


@pytest.mark.parametrize(("source", "target"), EDGES)
def test_a_held_stream_holds_up_no_other(source, target, gate):
    held, free = mx.new_stream(source), mx.new_stream(target)
    x = mx.array([[1.0, 2.0], [3.0, 4.0]])
    gate.wait(1, held)
    late = mx.negative(x, stream=held)
    mx.async_eval(late)
    with mx.stream(free):
        assert (x @ x).tolist() == [[7, 10], [15, 22]]
        mx.clear_cache()
    assert not late.is_ready()


@pytest.mark.parametrize(("source", "target"), EDGES)
def test_one_stream_releases_another_through_an_event(source, target, gate):
    first, second, done = mx.new_stream(source), mx.new_stream(target), mx.Event()
    gate.wait(1, first)
    done.wait(2, second)
    y = mx.add(mx.array([1]), 1, stream=second)
    mx.async_eval(y)
    done.signal(2, first)
    assert not y.is_ready()
    gate.signal(1)
    assert y.tolist() == [2]


@pytest.mark.parametrize(("source", "target"), EDGES)
@pytest.mark.parametrize("size", [4, 300_001])
def test_values_survive_many_crossings(source, target, size):
    streams = mx.new_stream(source), mx.new_stream(target)
    x = mx.arange(size)
    for step in range(200):
        with mx.stream(streams[step % 2]):
            x = x[::-1] + 1
        if step % 7 == 0:
            mx.async_eval(x)
    assert mx.array_equal(x, mx.arange(size) + 200)


def test_a_read_waits_for_its_own_array_alone(device, gate):
    with mx.stream(mx.new_stream(device)):
        early = mx.arange(100_000) * 2
        mx.async_eval(early)
        gate.wait(1)
        late = early + 1
        mx.async_eval(late)
        assert early.tolist()[-1] == 199_998
        assert not late.is_ready()


def test_threads_may_evaluate_graphs_that_share_nodes(device):
    shared = mx.arange(1000) * 2
    streams = [mx.new_stream(device), mx.new_stream(mx.cpu)]
    sums = [mx.sum(shared + i, stream=streams[i % 2]) for i in range(64)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(int, sums)) == [999_000 + 1000 * i for i in range(64)]


def test_every_wait_releases_the_gil(device, run_python):
    run_python(f"""{held_program(device)}
        for wait in {WAITS}:
            gate, stream, y = hold()
            once_the_caller_waits(gate.signal)
            eval(wait)
            assert gate.is_signaled(1), wait
    """)


def test_every_wait_answers_ctrl_c_and_the_work_goes_on(device, run_python):
    run_python(f"""{held_program(device)}
        signal.signal(signal.SIGINT, signal.default_int_handler)
        gate, stream, y = hold()
        for wait in {WAITS}:
            try:
                once_the_caller_waits(lambda: os.kill(os.getpid(), signal.SIGINT))
                eval(compile(wait, wait, "eval"))
            except KeyboardInterrupt:
                continue
            sys.exit(wait + " returned")
        gate.signal(1)
        assert y.item() == 3
    """)


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "mx.async_eval(mx.exp(y, stream=mx.cpu), mx.exp(y))",
        "threading.Thread(target=y.item, daemon=True).start()",
        "gate.signal(1); x = mx.ones((256, 256)); [mx.async_eval(x @ x) for _ in range(200)]",
    ],
    ids=["held work", "its dependents", "a waiting thread", "running work"],
)
def test_a_process_exits_cleanly_with_work_queued(device, run_python, ending):
    done = run_python(f"""{held_program(device)}
        gate, stream, y = hold()
        {ending}
    """)
    assert done.stderr == ""
