"""Slow producers, parks and isolation, for the tests against real frameworks on a GPU."""

import contextlib
import functools
import itertools
import os
import subprocess
import sys
import threading
from pathlib import Path

import mlx_like.core as mx
import pytest
import torch

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

needs_gpu = pytest.mark.skipif(
    not (mx.is_available(mx.gpu) and torch.cuda.is_available()), reason="there is no GPU"
)
SIZE = 4096
# No two results are alike, so memory that is read too early cannot be right by chance.
fresh_values = itertools.count(1001)


def dawdle():
    """Keeps torch's current stream busy for some 50 ms."""
    torch.cuda._sleep(100_000_000)


def slow_tensor():
    """A tensor that torch's current stream fills late, and its value."""
    value, tensor = next(fresh_values), torch.zeros(SIZE, device="cuda")
    tensor.fill_(0)  # A kernel's first launch would wait for the device.
    dawdle()
    return tensor.fill_(value), value


def slow_array():
    """A lazy array that comes after some 50 ms of products, and its value."""
    value, x = next(fresh_values), mx.full((8192, 8192), 1 / 8192, mx.bfloat16)
    y = x
    for _ in range(32):
        y = y @ x
    return y[0, :SIZE].astype(mx.float32) * (8192.0 * value), value


def assert_all(x, value):
    seen = set(x.reshape(-1).tolist())
    assert seen == {value}, f"expected only {value}, and saw {sorted(seen)[:5]}"


@contextlib.contextmanager
def watchdog(release):
    """Calls `release` after the block, and fails if a timer had to do so first."""
    fired = threading.Event()
    timer = threading.Timer(15, lambda: (fired.set(), release()))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        release()
    assert not fired.is_set(), "the host was blocked while a stream was parked"


@contextlib.contextmanager
def parked(stream, *, rehearsal):
    """Parks a stream until the block ends. A rehearsal lets it through, to warm every kernel."""
    event = mx.Event()
    with watchdog(event.signal):
        with mx.cuda.use_raw_stream(0, stream):
            event.wait()
        if rehearsal:
            event.signal()
        yield event


def isolated(test):
    """Runs a test in a new process, where everything is cold and a hang harms no other test."""

    @functools.wraps(test)
    def run():
        module = Path(test.__code__.co_filename)
        source = (
            "import faulthandler, sys; faulthandler.dump_traceback_later(60, exit=True);"
            f"sys.path.insert(0, {str(module.parent)!r}); import {module.stem};"
            f"{module.stem}.{test.__name__}.__wrapped__()"
        )
        done = subprocess.run(
            [sys.executable, "-c", source], capture_output=True, text=True, timeout=90, check=False
        )
        assert done.returncode == 0, done.stderr[-3000:]

    return run
