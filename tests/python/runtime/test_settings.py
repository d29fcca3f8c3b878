"""Memory limits, thread-local streams, print options, and the names that only refuse."""

import contextlib
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import eventually

MIB = 2**20


@contextlib.contextmanager
def limited(setter, limit):
    earlier = setter(limit)
    try:
        yield earlier
    finally:
        assert setter(earlier) == limit


def filled(size):
    x = mx.arange(size // 4) + 1
    mx.eval(x)
    return x


def test_the_memory_limit_frees_the_cache_and_then_refuses(device):
    # From an empty cache, its growth shows that the array below has been released.
    gc.collect()
    mx.synchronize()
    mx.clear_cache()
    filled(24 * MIB)
    assert eventually(lambda: mx.get_cache_memory() >= 24 * MIB)
    cached = mx.get_cache_memory()
    limit = mx.get_active_memory() + 16 * MIB
    with limited(mx.set_memory_limit, limit) as earlier:
        assert earlier == mx.device_info(device)["total_memory"]
        with pytest.raises(MemoryError, match=rf"{24 * MIB} bytes.*allows {limit}"):
            filled(24 * MIB)
        assert mx.get_cache_memory() <= cached - 23 * MIB
        assert filled(8 * MIB)[-1].item() == 2 * MIB
    assert filled(24 * MIB)[-1].item() == 6 * MIB


@pytest.mark.usefixtures("device")
def test_the_cache_limit_frees_the_excess_now_and_later():
    def falls_below(size):
        return eventually(lambda: filled(4) is not None and mx.get_cache_memory() < size)

    filled(4)
    mx.clear_cache()
    slabs = mx.get_cache_memory()
    filled(8 * MIB)
    assert eventually(lambda: mx.get_cache_memory() >= slabs + 7 * MIB)
    with limited(mx.set_cache_limit, MIB):
        assert falls_below(slabs + 2 * MIB)
        filled(8 * MIB)
        mx.synchronize()
        assert falls_below(slabs + 2 * MIB)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("size", [4096, 8 * MIB])
def test_a_cache_with_a_limit_of_zero_is_empty(size):
    with limited(mx.set_cache_limit, 0):
        filled(size)
        mx.synchronize()
        assert eventually(lambda: mx.get_cache_memory() == 0)


@pytest.mark.usefixtures("device")
def test_the_peak_is_zero_from_its_reset_until_the_next_allocation():
    held = filled(8 * MIB)
    mx.reset_peak_memory()
    assert mx.get_peak_memory() == 0
    filled(MIB)
    assert mx.get_peak_memory() >= held.nbytes + MIB


def test_metal_forwards_the_memory_functions(device):
    with limited(mx.metal.set_wired_limit, MIB) as earlier:
        assert earlier == 0
    assert not mx.metal.is_available()
    assert mx.metal.get_peak_memory is mx.get_peak_memory
    assert mx.metal.device_info()["architecture"] == mx.device_info(device)["architecture"]


def test_a_thread_local_stream_differs_from_thread_to_thread(device, gate):
    local = mx.new_thread_local_stream(device)

    def resolved():
        with mx.stream(local):
            return mx.default_stream(device)

    def compute():
        x = mx.add(mx.ones(2, stream=local), 1, stream=local)
        mx.async_eval(x)
        mx.synchronize(local)
        return resolved(), x.is_ready()

    mine = resolved()
    assert (local.device, resolved()) == (device, mine)
    assert local != mx.new_thread_local_stream(device)
    gate.wait(1, local)
    with ThreadPoolExecutor(1) as pool:
        theirs, is_ready = pool.submit(compute).result()
    assert is_ready
    assert theirs != mine


def test_work_outlasts_the_streams_being_cleared(device):
    def compute():
        first = mx.default_stream(device)
        x = mx.arange(3, stream=mx.new_thread_local_stream(device))
        mx.clear_streams()
        return x.tolist(), mx.default_stream(device) != first

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(compute).result() == ([0, 1, 2], True)
    assert mx.ones(1, stream=mx.new_thread_unsafe_stream(device)).item() == 1


def test_the_precision_holds_inside_its_scope():
    x = mx.array([1 / 3, 2j])
    with mx.printoptions(precision=2):
        assert mx.get_printoptions().precision == 2
        assert repr(x) == "array([0.33+0.00j, 0.00+2.00j], dtype=complex64)"
        assert repr(mx.array([[1], [2]])) == "array([[1],\n       [2]], dtype=int32)"
    assert mx.get_printoptions().precision == mx.PrintOptions().precision == -1
    assert repr(x) == "array([0.333333+0j, 0+2j], dtype=complex64)"


def test_a_pickle_in_the_form_that_mlx_writes_loads():
    class Pickled:
        def __init__(self, *state):
            self.state = state

        def __reduce__(self):
            return mx.array, (0,), self.state

    states = [Pickled(np.array([0x3FC0], np.uint16), 12), Pickled(np.array([0.1]), 11)]
    loaded = [(x.dtype, x.item()) for x in pickle.loads(pickle.dumps(states))]
    assert loaded == [(mx.bfloat16, 1.5), (mx.float64, 0.1)]


def test_an_object_may_stand_for_an_array():
    like, x = mx.ArrayLike([1, 2]), mx.array([2, 4])
    assert (x + like).tolist() == mx.add(like, x).tolist() == [3, 6]
    assert mx.array([like, like], mx.int8).tolist() == [[1, 2], [1, 2]]
    assert (x.__div__(2).tolist(), x.__rdiv__(2).tolist()) == ([1, 2], [1, 0.5])


@pytest.mark.parametrize(
    "function",
    [
        mx.metal.start_capture,
        mx.metal.stop_capture,
    ],
)
def test_what_has_no_counterpart_says_so(function):
    with pytest.raises(NotImplementedError, match=r"^\[\w+\] .* mx\."):
        function("file")


@pytest.mark.parametrize("beside_a_spill", [False, True])
def test_sizes_that_keep_changing_come_to_reuse_larger_blocks(gpu, counted, beside_a_spill):
    def allocations(size):
        mx.synchronize()
        return counted(mx.zeros(size, mx.uint8) + 1)["driver_allocations"]

    mx.eval(idle := mx.arange(MIB))
    if beside_a_spill:
        limit = mx.set_memory_limit(5 * MIB)
        try:
            filled(4 * MIB)
        finally:
            mx.set_memory_limit(limit)
        assert mx.get_spilled_memory() >= idle.nbytes
    mx.synchronize()
    mx.clear_cache()
    before = mx.get_active_memory()
    counts = [allocations(size * MIB) for size in range(128, 64, -8)]
    assert counts[-3:] == [0] * 3
    mx.synchronize()
    mx.clear_cache()
    assert (mx.get_active_memory(), mx.get_cache_memory()) == (before, 0)
