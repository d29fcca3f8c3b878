"""Streams as Python sees them. Events set the order; a test that blocks its caller hangs."""

import threading
from concurrent.futures import ThreadPoolExecutor

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import EDGES, MAX_BACKLOG, PATIENCE, spelled, through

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
            gate, stream = mx.Event(), mx.new_stream({spelled(device)})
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
def test_back_pressure_never_holds_the_caller_behind_an_unsignalled_event(source, target, gate):
    producer, consumer = mx.new_stream(source), mx.new_stream(target)
    gate.wait(1, producer)
    x = mx.add(mx.array([0, 1]), 1, stream=producer)
    for _ in range(2 * MAX_BACKLOG):
        x = mx.add(x, 1, stream=consumer)
        mx.async_eval(x)
    assert not x.is_ready()
    gate.signal(1)
    assert x.tolist() == [2 * MAX_BACKLOG + 1, 2 * MAX_BACKLOG + 2]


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


def test_a_graph_built_on_one_thread_and_evaluated_on_a_pool_runs_each_node_once(device):
    calls, together = [], threading.Barrier(4, timeout=PATIENCE)

    def shared_node(i):
        return through(lambda view: calls.append(i) or view, mx.arange(8) + i) * 2

    def total(thread):
        values = []
        for node in nodes:
            together.wait()
            values.append((node + thread).sum(stream=device).item())
        return values

    nodes = [shared_node(i) for i in range(100)]
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(total, range(4)))
    assert totals == [[56 + 16 * i + 8 * thread for i in range(100)] for thread in range(4)]
    assert calls == list(range(100))


def test_every_wait_wakes_when_cpu_and_gpu_adds_alternate_100_000_times(gpu):
    streams = mx.new_stream(mx.cpu), mx.new_stream(gpu)
    # The simulated GPU sleeps between its steps, and would take a minute.
    count = 10_000 if "Simulated" in mx.device_info(gpu)["device_name"] else 100_000
    x = mx.array([0, 1])
    for step in range(count):
        x = mx.add(x, 1, stream=streams[step % 2])
        if step % 1000 == 0:
            mx.async_eval(x)
    assert x.tolist() == [count, count + 1]


@pytest.mark.parametrize(("source", "target"), EDGES)
def test_thousands_of_ops_queue_behind_a_producer_of_the_same_evaluation(source, target):
    producer, consumer = mx.new_stream(source), mx.new_stream(target)
    x, total = mx.array([0, 1]), mx.array([0, 0])
    count = MAX_BACKLOG + 1000
    for _ in range(count):
        x = mx.add(x, 1, stream=producer)
        total = mx.add(total, x, stream=consumer)
    mx.async_eval(total)
    assert total.tolist() == [count * (count + 1) // 2, count * (count + 3) // 2]


def test_async_eval_returns_while_slow_work_runs_on_another_stream(device, latch):
    y = through(latch, mx.arange(3) * 2, mx.new_stream(mx.cpu)) + 1
    mx.async_eval(y)
    assert latch.entered.wait(PATIENCE)
    assert not y.is_ready()
    latch.opened.set()
    assert y.tolist() == [1, 3, 5]


def test_synchronize_returns_while_a_worker_releases_numpy_backed_inputs(device):
    host = mx.new_stream(mx.cpu)
    for i in range(300):
        values = np.full(1000, i, np.int32)
        (loaded,) = mx.host_call(values.copy, [], [1000], [mx.int32], host)
        y = loaded + mx.array(values)
        mx.async_eval(y)
        del values, loaded
        mx.synchronize(host)
        assert y[-1].item() == 2 * i


def test_a_new_kernel_a_new_matmul_shape_and_clear_cache_complete_while_40_streams_wait(
    gpu, run_python, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLX_LIKE_CACHE_DIR", str(tmp_path))
    run_python("""
        import numpy as np

        gates, late = [mx.Event() for _ in range(40)], []
        for i, gate in enumerate(gates):
            stream = mx.new_stream(mx.gpu)
            gate.wait(1, stream)
            late.append(mx.add(mx.array([i]), 1, stream=stream))
        mx.async_eval(late)

        values = np.random.default_rng(0).random((67, 131), np.float32)
        with mx.stream(mx.new_stream(mx.gpu)):
            x = mx.tanh(mx.array(values)) * 3 - 1
            y = np.array(x @ x.T)
            del x
            mx.clear_cache()
        x = np.tanh(values) * 3 - 1
        np.testing.assert_allclose(y, x @ x.T, atol=1e-3)
        assert not any(y.is_ready() for y in late), mx.stream_report()
        for gate in gates:
            gate.signal(1)
        assert [y.item() for y in late] == list(range(1, 41))
    """)


def crowding_program(device):
    """The start of a program whose host calls can run only while `async_eval` waits."""
    return f"""
        import os, signal, sys

        finished, host = [], mx.new_stream(mx.cpu)

        def batch(function):
            (loaded,) = mx.host_call(function, [], [()], [mx.int32], host)
            return mx.add(loaded, 1, stream={spelled(device)})

        def load():
            finished.append(None)
            return len(finished)

        mx.eval(batch(lambda: 0))
        sys.setswitchinterval(1000)
    """


def test_back_pressure_throttles_behind_running_work_and_lets_it_take_the_gil(device, run_python):
    run_python(f"""{crowding_program(device)}
        for queued in range(1, {MAX_BACKLOG + 2000}):
            y = batch(load)
            mx.async_eval(y)
            assert queued - len(finished) <= {MAX_BACKLOG + 2}, (queued, len(finished))
        assert y.item() == queued + 1
    """)


def test_back_pressure_answers_ctrl_c(device, run_python):
    run_python(f"""{crowding_program(device)}
        import threading

        signal.signal(signal.SIGINT, signal.default_int_handler)
        resumed = threading.Event()

        def interrupt():
            os.kill(os.getpid(), signal.SIGINT)
            return resumed.wait()

        batches = [batch(interrupt)] + [batch(load) for _ in range({MAX_BACKLOG + 100})]
        rest = iter(batches)
        try:
            # No bytecode runs between these calls, so only a wait can notice the signal.
            list(map(mx.async_eval, rest))
        except KeyboardInterrupt:
            resumed.set()
        assert resumed.is_set() and list(rest)
        mx.eval(batches)
        assert len(finished) == len(batches) - 1
    """)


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
