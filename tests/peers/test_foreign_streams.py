"""Our work on other frameworks' streams, theirs on ours, and waits that hold both."""

import ctypes
import subprocess
import threading
from importlib.util import find_spec
from pathlib import Path

import mlx_like.core as mx
import pytest
import torch
from gpu_peers import SIZE, assert_all, isolated, needs_gpu, slow_array, slow_tensor, watchdog

ROOT = Path(__file__).parents[2]
EXTENSION = """
#include "mlx_like/interop/foreign_streams.h"
extern "C" uintptr_t current_handle() { return mlx_like::cuda::get_raw_stream(0); }
"""


@pytest.fixture(scope="module")
def handle_in_cpp(tmp_path_factory):
    """A function of a C++ extension, linked to the library that the package has loaded."""
    mapped = Path("/proc/self/maps").read_text().splitlines()
    library = next(line.split(maxsplit=5)[5] for line in mapped if "/libmlx_like.so" in line)
    path = tmp_path_factory.mktemp("extension") / "extension.so"
    command = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{ROOT}", "-xc++", "-", "-xnone"]
    subprocess.run([*command, library, "-o", path], input=EXTENSION, text=True, check=True)
    function = ctypes.CDLL(path).current_handle
    function.restype = ctypes.c_size_t
    return function


def test_an_extension_sees_made_up_handles(handle_in_cpp):
    with mx.cuda.use_raw_stream(torch.device("cuda:0"), 123):
        assert handle_in_cpp() == 123
        with mx.cuda.use_raw_stream(torch.device("cuda"), ctypes.c_void_p(456)):
            assert handle_in_cpp() == 456
        assert handle_in_cpp() == 123
    assert handle_in_cpp() == 0


def test_a_handle_may_be_cuda_pythons(handle_in_cpp):
    with mx.cuda.use_raw_stream(0, pytest.importorskip("cuda.bindings.driver").CUstream(789)):
        assert handle_in_cpp() == 789


@needs_gpu
def test_an_extension_sees_torchs_streams_and_graphs(handle_in_cpp):
    outer, inner, count = torch.cuda.Stream(), torch.cuda.Stream(), torch.zeros(1, device="cuda")
    with torch.cuda.stream(outer), mx.cuda.use_torch_stream():
        assert handle_in_cpp() == outer.cuda_stream
        with mx.cuda.use_torch_stream(torch.cuda.stream(inner)):
            assert handle_in_cpp() == torch.cuda.current_stream().cuda_stream == inner.cuda_stream
        with mx.cuda.use_torch_stream(torch.cuda.graph(torch.cuda.CUDAGraph())):
            count += 1
            assert torch.cuda.is_current_stream_capturing()
            assert handle_in_cpp() == torch.cuda.current_stream().cuda_stream != outer.cuda_stream
        with mx.cuda.use_raw_stream(0, inner):
            assert handle_in_cpp() == inner.cuda_stream
        assert handle_in_cpp() == outer.cuda_stream


@needs_gpu
def test_an_exception_leaves_both_scopes():
    with pytest.raises(KeyError), mx.cuda.use_torch_stream(torch.cuda.stream(torch.cuda.Stream())):
        raise KeyError
    assert mx.cuda.get_raw_stream(0) == torch.cuda.current_stream().cuda_stream == 0


@needs_gpu
def test_work_in_a_scope_is_in_the_streams_order():
    for stream in (torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.default_stream()):
        with torch.cuda.stream(stream):
            tensor, value = slow_tensor()
            with mx.cuda.use_torch_stream():
                y = mx.from_dlpack(tensor) * 2
            tensor.fill_(-1)
        assert_all(y, 2 * value)


@needs_gpu
def test_torch_can_launch_on_our_stream():
    stream = mx.new_stream(mx.gpu, priority=-1)
    theirs = torch.cuda.ExternalStream(stream.__cuda_stream__()[1])
    assert theirs.priority == -1
    for _ in range(2):
        with mx.stream(stream), torch.cuda.stream(theirs):
            x, value = slow_array()
            assert_all(torch.from_dlpack(x.__dlpack__(stream=-1)), value)


@needs_gpu
@isolated
def test_our_event_holds_a_torch_stream_where_an_unrecorded_torch_event_does_not():
    ours, theirs, event = torch.cuda.Stream(), torch.cuda.Stream(), mx.Event()
    count = torch.zeros(1, device="cuda").add_(1)
    torch.cuda.synchronize()
    waiters = [threading.Thread(target=s.synchronize, daemon=True) for s in (ours, theirs)]
    with watchdog(event.signal):
        with mx.cuda.use_torch_stream(torch.cuda.stream(ours)):
            event.wait()
            count.add_(1)
        theirs.wait_event(torch.cuda.Event())
        for waiter in waiters:
            waiter.start()
        waiters[1].join()
        waiters[0].join(0.2)
        assert waiters[0].is_alive()
        assert not ours.query()
    waiters[0].join()
    assert_all(count, 2)


@needs_gpu
def test_a_signal_on_a_torch_stream_follows_torchs_work():
    for _ in range(2):
        stream, event = torch.cuda.Stream(), mx.Event()
        with mx.cuda.use_torch_stream(torch.cuda.stream(stream)) as scoped:
            tensor, value = slow_tensor()
            event.signal(1, scoped)
        event.synchronize(timeout=30)
        assert_all(tensor, value)


@needs_gpu
@isolated
def test_a_stream_waits_for_a_flag_of_any_form():
    waiting, setting = torch.cuda.Stream(), torch.cuda.Stream()
    count = torch.zeros(1, device="cuda").add_(1)
    for rounds, form in enumerate([lambda t: t, mx.from_dlpack, torch.Tensor.data_ptr], start=2):
        flag = torch.zeros(1, dtype=torch.int32, device="cuda").fill_(1)
        given = form(flag)
        torch.cuda.synchronize()

        def set_flag(value=7, flag=flag):
            with torch.cuda.stream(setting):
                flag.fill_(value)
            setting.synchronize()

        with watchdog(set_flag):
            with mx.cuda.use_torch_stream(torch.cuda.stream(waiting)):
                mx.cuda.stream_wait_value(given, 5)
                count.add_(1)
            set_flag(4)
            assert not waiting.query(), f"form {rounds - 2} passed a flag that was too low"
        waiting.synchronize()
        assert_all(count, rounds)


@needs_gpu
@isolated
def test_our_stream_waits_for_a_pinned_flag():
    flag, stream = torch.zeros(1, dtype=torch.int32).pin_memory(), mx.new_stream(mx.gpu)
    x = mx.ones(SIZE)
    mx.eval(x)
    mx.eval(mx.add(x, 1, stream=stream))
    with watchdog(lambda: flag.fill_(1)):
        mx.cuda.stream_wait_value(flag, 1, stream)
        y, passed = mx.add(x, 1, stream=stream), mx.Event()
        mx.async_eval(y)
        passed.signal(1, stream)
        with pytest.raises(TimeoutError):
            passed.synchronize(timeout=0.2)
    assert_all(y, 2)


@needs_gpu
@pytest.mark.skipif(find_spec("cupy") is None, reason="there is no CuPy")
@isolated
def test_arrays_outlive_the_stream_that_made_them():
    import cupy

    results = []
    for _ in range(4):
        # The driver tends to give a dead stream's handle to the next one.
        handle = cupy.cuda.runtime.streamCreateWithFlags(cupy.cuda.runtime.streamNonBlocking)
        with mx.cuda.use_raw_stream(0, handle):
            results.append(slow_array())
        cupy.cuda.runtime.streamDestroy(handle)
    for x, value in results:
        assert_all(x + 1, value + 1)
    del x, results
    mx.clear_cache()
    assert_all(mx.ones(SIZE) + 1, 2)
    torch.cuda.synchronize()
