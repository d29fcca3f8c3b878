"""Fixtures for the devices. A test of a GPU is skipped where there is none."""

import copy
import os
import subprocess
import sys
import textwrap
import threading
import time

import mlx_like.core as mx
import pytest

GPU_COUNT = mx.device_count(mx.gpu)
needs_gpu = pytest.mark.skipif(GPU_COUNT == 0, reason="there is no GPU")
HAS_CUDA = mx.is_available(mx.gpu) and mx.device_info(mx.gpu)["architecture"] != "simulated"
needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="there is no CUDA GPU")
CPU = pytest.param(mx.Device(mx.cpu), id="cpu")
GPUS = [
    pytest.param(mx.Device(mx.gpu, index), id=f"gpu{index}", marks=needs_gpu)
    for index in range(max(GPU_COUNT, 1))
]
EDGES = [
    pytest.param(
        getattr(mx, a), getattr(mx, b), id=f"{a} to {b}", marks=needs_gpu if "gpu" in a + b else ()
    )
    for a in ("cpu", "gpu")
    for b in ("cpu", "gpu")
]
# kMaxBacklog: the tasks that a stream may have queued before back-pressure starts.
MAX_BACKLOG = 4096
# Seconds after which something that should have happened is taken never to happen.
PATIENCE = 60


def spelled(device):
    """The device, as a program writes it."""
    return f"mx.Device(mx.{device.type.name}, {device.index})"


def eventually(condition):
    """For what another thread brings about, and no event announces."""
    deadline = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)
    return condition()


def through(function, x, stream=None):
    """A host call whose one result has the shape and dtype of its one input."""
    return mx.host_call(function, [x], [x.shape], [x.dtype], stream)[0]


def pytest_configure():
    backend = os.environ.get("MLX_LIKE_BACKEND", "none")
    if backend != "none" and GPU_COUNT == 0:
        raise pytest.UsageError(f"MLX_LIKE_BACKEND={backend} offers no GPU: see python -m mlx_like")


@pytest.fixture(params=[CPU, *GPUS])
def device(request):
    """Each device in turn, as the default one."""
    with mx.stream(request.param):
        yield request.param


@pytest.fixture(params=GPUS[:1])
def gpu(request):
    """The first GPU, as the default device."""
    with mx.stream(request.param):
        yield request.param


@pytest.fixture
def problem(request):
    """A copy of an indirect parameter, so that the arrays that it draws go with the test."""
    return copy.copy(request.param)


@pytest.fixture
def gate():
    """An event to hold streams with. It is released when the test ends, however it ends."""
    event = mx.Event()
    yield event
    event.signal(1)


class Latch:
    """A function for host calls, which returns its inputs once the latch is open."""

    def __init__(self):
        self.entered, self.opened = threading.Event(), threading.Event()

    def __call__(self, *views):
        self.entered.set()
        self.opened.wait()
        return views


@pytest.fixture
def latch():
    """It is opened when the test ends, however it ends."""
    latch = Latch()
    yield latch
    latch.opened.set()


@pytest.fixture
def counted():
    """Evaluates arrays, and says how much each counter rose."""

    def count(*arrays):
        before = mx.counters()
        mx.eval(*arrays)
        return {name: value - before[name] for name, value in mx.counters().items()}

    return count


@pytest.fixture
def run_python():
    """Runs a program in a new interpreter, so that a hang fails one test and not the suite."""

    def run(source):
        done = subprocess.run(
            [sys.executable, "-c", "import mlx_like.core as mx\n" + textwrap.dedent(source)],
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done

    return run
