"""Fixtures for the devices. A test of a GPU is skipped where there is none."""

import os
import subprocess
import sys
import textwrap

import mlx_like.core as mx
import pytest

GPU_COUNT = mx.device_count(mx.gpu)
needs_gpu = pytest.mark.skipif(GPU_COUNT == 0, reason="there is no GPU")
CPU = pytest.param(mx.Device(mx.cpu), id="cpu")
GPUS = [
    pytest.param(mx.Device(mx.gpu, index), id=f"gpu{index}", marks=needs_gpu)
    for index in range(max(GPU_COUNT, 1))
]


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
def gate():
    """An event to hold streams with. It is released when the test ends, however it ends."""
    event = mx.Event()
    yield event
    event.signal(1)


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
