"""Ctrl-C ends long work early. Each test is a process."""

import signal
import subprocess
import sys
import textwrap

import pytest

from conftest import PATIENCE

# Sends the signal once the planner is watching for it. It holds the GIL only between looks.
WHILE_PLANNING = """
    import ctypes, os, signal, threading

    def handler_address():
        action = (ctypes.c_void_p * 32)()
        ctypes.CDLL(None).sigaction(signal.SIGINT, None, action)
        return action[0]

    def interrupt_the_planner():
        own = handler_address()

        def watch():
            while handler_address() == own:
                pass
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=watch, daemon=True).start()
        return own

    x = mx.zeros(2)
    for _ in range(30_000):
        x = x + 1
"""


def test_it_ends_the_planning_of_a_large_graph(run_python):
    body = """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    own = interrupt_the_planner()
    try:
        mx.eval(x)
    except KeyboardInterrupt:
        assert handler_address() == own
        assert mx.counters()["kernels"] == 0
        assert x.tolist() == [30_000] * 2
        print(mx.counters()["plan_misses"])
    """
    assert run_python(WHILE_PLANNING + body).stdout == "2\n"


def test_planning_starts_again_after_a_handler_that_returns(run_python):
    body = """
    signal.signal(signal.SIGINT, lambda *_: print(mx.arange(3).sum().item()))
    interrupt_the_planner()
    assert x.tolist() == [30_000] * 2
    """
    assert run_python(WHILE_PLANNING + body).stdout == "3\n"


def test_it_ends_a_compressed_save_part_way(run_python, tmp_path):
    run_python(f"""
        import os, signal, threading
        from pathlib import Path

        def written():
            return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])

        def interrupt():
            while written() < before + (1 << 16):
                pass
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        noise = mx.random.uniform(shape=(16 << 20,), stream=mx.cpu)
        mx.eval(noise)
        before = written()
        threading.Thread(target=interrupt, daemon=True).start()
        try:
            mx.savez_compressed({str(tmp_path / "noise.npz")!r}, noise)
        except KeyboardInterrupt:
            assert written() - before < noise.nbytes / 2
    """)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("ending", "status"), [("raise KeyboardInterrupt", -signal.SIGINT), ("raise SystemExit(3)", 3)]
)
def test_exit_does_not_wait_for_a_kernel_that_would_run_for_hours(ending, status):
    program = textwrap.dedent(f"""
        import time
        import mlx_like.core as mx

        x = mx.arange(1 << 22, dtype=mx.float32, stream=mx.cpu)
        mx.eval(x)
        with mx.stream(mx.cpu):
            mx.async_eval(mx.sin(x[:, None] + x).sum(1))
        before = time.process_time()
        while time.process_time() < before + 0.1:
            time.sleep(0.01)
        {ending}
    """)
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, timeout=PATIENCE, check=False
    )
    assert done.returncode == status, done.stderr
