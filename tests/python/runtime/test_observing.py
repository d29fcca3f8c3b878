"""Traces, plans and the debug switch."""

import inspect
import itertools
import json
import re

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import EDGES, eventually, through

LARGE = 1 << 18


class Timeline:
    def __init__(self, path):
        whole = json.loads(path.read_text(encoding="utf-8"))
        self.notes, events = whole["otherData"], whole["traceEvents"]
        self.rows = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
        self.spans = [e for e in events if e["ph"] == "X"]
        tails = {e["id"]: e for e in events if e["ph"] == "s"}
        self.arrows = [(tails[e["id"]], e) for e in events if e["ph"] == "f"]

    def on(self, stream, category="work"):
        return [
            e for e in self.spans if self.rows[e["tid"]] == str(stream) and e["cat"] == category
        ]

    def edges(self):
        return [(self.rows[tail["tid"]], self.rows[head["tid"]]) for tail, head in self.arrows]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


@pytest.fixture
def debug():
    mx.set_debug()
    yield
    mx.set_debug(False)


@pytest.fixture
def stop_at_nan(debug):
    mx.set_debug(stop_at_nan=True)


def here():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno}"


def hop(source, target):
    first, second = mx.new_stream(source), mx.new_stream(target)
    x = mx.exp(mx.zeros(LARGE, stream=first), stream=first)
    return first, second, mx.sin(x, stream=second)


@pytest.mark.parametrize(("source", "target"), EDGES)
def test_a_trace_has_the_rows_copies_and_arrows_of_a_hop(path, source, target):
    first, second, y = hop(source, target)
    with mx.trace(path):
        mx.async_eval(y)
    timeline = Timeline(path)
    (before,), (after,) = timeline.on(first), timeline.on(second)
    assert 0 <= before["ts"] <= after["ts"] + after["dur"]
    copies = [e for e in timeline.spans if e["cat"] == "copy"]
    if source == target:
        assert not copies
        assert timeline.edges() == [(str(first), str(second))]
    else:
        (copy,) = copies
        assert f"load of {4 * LARGE} bytes" in copy["name"]
        lane = timeline.rows[copy["tid"]]
        assert sorted(timeline.edges()) == sorted([(str(first), lane), (lane, str(second))])
    for arrow in timeline.arrows:
        for end in arrow:
            own = [e for e in timeline.spans if e["tid"] == end["tid"] and e["cat"] != "held"]
            assert any(e["ts"] <= end["ts"] <= e["ts"] + e["dur"] for e in own), (end, own)


def test_the_spans_of_a_stream_follow_one_another(path, device):
    stream = mx.new_stream(device)
    with mx.trace(str(path)), mx.stream(stream):
        x = mx.zeros(8)
        for _ in range(20):
            x = x + 1
            mx.async_eval(x)
    spans = Timeline(path).on(stream)
    assert len(spans) == 20
    for a, b in itertools.pairwise(spans):
        assert a["ts"] + a["dur"] <= b["ts"] + 1e-6


def test_an_event_gives_an_arrow_and_time_held(path, gate):
    first, second, event = mx.new_stream(mx.cpu), mx.new_stream(mx.cpu), mx.Event()
    with mx.trace(path):
        gate.wait(1, first)
        mx.async_eval(mx.ones(4, stream=first))
        event.signal(1, first)
        event.wait(1, second)
        y = mx.ones(4, stream=second)
        mx.async_eval(y)
        mx.eval(through(np.negative, mx.ones(LARGE), mx.new_stream(mx.cpu)))
        gate.signal(1)
        mx.eval(y)
    timeline = Timeline(path)
    assert (str(first), str(second)) in timeline.edges()
    assert timeline.on(second, "held")


def test_a_host_call_keeps_an_odd_name(path):
    def function(x):
        return x

    function.__qualname__ = 'a"\\\n\x01</script>é🙂'
    with mx.trace(path):
        mx.eval(through(function, mx.ones(2)))
    (call,) = [e for e in Timeline(path).spans if e["cat"] == "host"]
    assert function.__qualname__ in call["name"]


def test_leaving_does_not_wait_for_work_that_an_event_holds(path, device, gate):
    held, free = mx.new_stream(device), mx.new_stream(mx.cpu)
    with mx.trace(path):
        mx.async_eval(mx.ones(4, stream=held))
        gate.wait(1, held)
        y = mx.exp(mx.ones(4, stream=held), stream=free)
        mx.async_eval(y)
    timeline = Timeline(path)
    assert len(timeline.on(held)) == 1
    assert not timeline.on(free)
    assert "is held by" in timeline.notes["streams"]


def test_leaving_does_not_wait_for_work_behind_a_parked_shared_stream(path, gpu, gate):
    shared, cpu = mx.new_stream(gpu), mx.new_stream(mx.cpu)
    shared.__cuda_stream__()
    # Loading a kernel would wait for the parked stream.
    mx.eval(mx.exp(mx.ones(4, stream=shared), stream=cpu))
    with mx.trace(path):
        gate.wait(1, shared)
        y = mx.exp(mx.ones(4, stream=shared), stream=cpu)
        mx.async_eval(y)
    assert not y.is_ready()
    assert not Timeline(path).on(cpu)


def test_a_path_that_cannot_be_written_fails_on_entry(tmp_path):
    for bad in (tmp_path, tmp_path / "missing" / "trace.json"):
        with pytest.raises(RuntimeError, match="Cannot write"), mx.trace(bad):
            pytest.fail("the block ran")
    assert not list(tmp_path.iterdir())


def test_a_second_trace_is_refused_and_the_file_appears_at_the_end(path):
    path.write_text("old")
    with mx.trace(path):
        with pytest.raises(RuntimeError, match="on already"), mx.trace(path.with_name("other")):
            pytest.fail("the block ran")
        mx.eval(mx.ones(2))
        assert path.read_text() == "old"
    assert Timeline(path).spans
    assert list(path.parent.iterdir()) == [path]


def test_ctrl_c_ends_the_wait_and_keeps_the_file(path, run_python):
    run_python(f"""
        import signal, threading
        opened = threading.Event()
        def block():
            opened.wait()
            return 0.0
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            with mx.trace({str(path)!r}):
                mx.eval(mx.ones(2))
                mx.async_eval(mx.host_call(block, [], [()], [mx.float32]))
                signal.setitimer(signal.ITIMER_REAL, 0.05)
        except KeyboardInterrupt:
            opened.set()
        assert opened.is_set()
    """)
    assert Timeline(path).spans


def test_a_forked_child_does_not_trace(path, run_python):
    run_python(f"""
        import os
        cpu = mx.new_stream(mx.cpu)
        with mx.trace({str(path)!r}):
            child = os.fork()
            if child == 0:
                mx.eval(mx.ones(2, stream=cpu))
            else:
                assert os.waitpid(child, 0)[1] == 0
                assert not os.path.exists({str(path)!r})
        if child == 0:
            os._exit(0)
    """)
    assert not Timeline(path).spans


def test_trace_of_an_array_is_the_sum_of_its_diagonal(path):
    assert mx.trace(mx.arange(9).reshape(3, 3), 1).item() == 6
    with pytest.raises(TypeError, match="no other argument"):
        mx.trace(path, 1)


@pytest.mark.usefixtures("device")
def test_explain_lists_the_kernels_and_changes_nothing(capsys, counted):
    x = mx.ones((6, 7), mx.float16)
    mx.eval(x)
    y = through(np.negative, mx.tanh(x @ x.T + 1).sum(axis=1))
    mx.synchronize()
    before = mx.counters()
    mx.explain({"y": y})
    text = capsys.readouterr().out
    assert mx.counters()["kernels"] == before["kernels"]
    assert mx.counters()["plan_misses"] == before["plan_misses"]
    assert "matmul (6, 7) @ (7, 6) -> float16" in text
    assert re.search(r"kernel over \(6, 6\): add, tanh, .*sum.* -> float16", text), text
    assert "host call" in text
    counts = counted(y)
    assert counts["plan_misses"] == 1
    assert f"\n{counts['kernels']} kernels, " in text


@pytest.mark.parametrize(("source", "target"), EDGES)
def test_explain_foresees_edges_and_transfers(capsys, counted, source, target):
    first, _, y = hop(source, target)
    mx.explain(y)
    text = capsys.readouterr().out
    assert f"waits for segment 1 on {first}" in text
    assert sum(map(int, re.findall(r"loads (\d+) bytes", text))) == counted(y)["bytes_copied"]
    mx.explain(y)
    assert "nothing left" in capsys.readouterr().out


@pytest.mark.usefixtures("device")
def test_explain_shows_an_update_in_place(capsys):
    x = mx.zeros(LARGE) + 1
    mx.eval(x)
    x[3] = 2
    mx.explain(x)
    assert f"updates an array of {4 * LARGE} bytes in place" in capsys.readouterr().out


@pytest.mark.usefixtures("device", "debug")
@pytest.mark.parametrize("dtype", [mx.float32, mx.float16])
def test_debugging_runs_a_kernel_for_each_op_and_keeps_the_bits(counted, dtype):
    x = mx.array(np.linspace(-3, 3, 101)).astype(dtype)
    mx.eval(x)
    unfused = mx.tanh(x * x + x)
    assert counted(unfused)["kernels"] == 3
    mx.set_debug(False)
    fused = mx.tanh(x * x + x)
    assert counted(fused)["kernels"] == 1
    assert np.array(fused).tobytes() == np.array(unfused).tobytes()


@pytest.mark.usefixtures("device", "debug")
def test_a_bad_index_names_its_own_line_also_when_the_plan_is_reused():
    x, i = mx.array([1.0, 2.0, 3.0]), mx.array([7])
    for y, line in [
        (x[i] + 1, here()),
        (x[i] + 1, here()),
    ]:
        with pytest.raises(IndexError, match=re.escape(f"[gather at {line}] Index 7")):
            mx.eval(y)


@pytest.mark.usefixtures("debug")
def test_a_host_calls_exception_keeps_its_type_and_gains_a_note():
    (y,), line = mx.host_call(lambda: {}["key"], [], [()], [mx.float32]), here()
    with pytest.raises(KeyError) as caught:
        mx.eval(y + 1)
    assert caught.value.__notes__ == [f"The op that failed is host_call at {line}."]


@pytest.mark.usefixtures("device", "debug")
def test_running_out_of_memory_names_the_op():
    y, line = mx.exp(mx.broadcast_to(mx.array([1.0]), (1 << 46,))), here()
    with pytest.raises(MemoryError, match=re.escape(f"exp at {line}")):
        mx.eval(y)


@pytest.mark.usefixtures("device", "stop_at_nan")
def test_the_first_nan_fails_its_dependents_and_nothing_else():
    x = mx.array([[1.0, -1.0], [2.0, 3.0]])
    bad, line = mx.log(x), here()
    dependent, other = mx.sum(bad @ x, stream=mx.cpu), mx.abs(x).sum()
    mx.async_eval(dependent, other)
    assert other.item() == 7
    for y in (dependent, bad, bad + 1):
        with pytest.raises(RuntimeError, match=re.escape(f"[log at {line}] The result has a NaN")):
            mx.eval(y)


@pytest.mark.usefixtures("device", "stop_at_nan")
@pytest.mark.parametrize(
    ("op", "make"),
    [
        ("softmax", lambda x: mx.softmax(mx.abs(x))),
        ("sum", mx.sum),
        ("scatter", lambda x: (x * 1).at[mx.array([0])].add(-mx.inf)),
        ("host_call", lambda x: through(lambda v: np.full_like(v, np.nan), x)),
    ],
)
def test_a_nan_is_blamed_on_the_op_that_the_program_called(op, make):
    with pytest.raises(RuntimeError, match=rf"\[{op} at .*NaN"):
        mx.eval(make(mx.array([np.inf, -np.inf])))


@pytest.mark.usefixtures("device", "stop_at_nan")
def test_a_nan_that_was_given_is_no_failure():
    x = mx.array([1.0, np.nan])
    assert np.isnan(mx.softmax(x + 1).sum().item())
    assert np.isnan((mx.ones(2) * mx.nan).sum().item())


@pytest.mark.usefixtures("stop_at_nan")
def test_debugging_queues_nothing_on_a_stream_that_only_takes_a_view(device, gate):
    held = mx.new_stream(device)
    gate.wait(1, held)
    y = mx.reshape(mx.array([1.0, 2.0]) + 1, (2, 1), stream=held).sum()
    mx.async_eval(y)
    assert eventually(y.is_ready)


def test_the_environment_switches_debugging_on(run_python, monkeypatch):
    monkeypatch.setenv("MLX_LIKE_DEBUG", "nan")
    done = run_python("""
        try:
            mx.eval(mx.sqrt(mx.array([-1.0])))
        except RuntimeError as error:
            print(error)
    """)
    assert done.stdout.startswith("[sqrt at <string>:4]")
