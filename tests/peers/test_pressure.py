"""Spilling beside torch, on a card that torch has filled or under a limit."""

import mlx_like.core as mx
import pytest
import torch
from gpu_peers import assert_all, isolated, needs_gpu

pytestmark = needs_gpu

MIB = 1 << 20


def filled(count, size):
    """Arrays of this many bytes, each full of its own number."""
    ramp = mx.arange(size // 4)
    arrays = [mx.where(ramp < 0, ramp, i).astype(mx.float32) for i in range(count)]
    del ramp
    mx.eval(arrays)
    return arrays


@isolated
def test_torch_gets_the_value_of_a_spilled_array():
    mx.set_memory_limit(64 * MIB)
    arrays = filled(16, 8 * MIB)
    assert mx.get_spilled_memory() >= 64 * MIB
    for i in (0, 5, 15):
        assert_all(torch.from_dlpack(arrays[i]), i)


@isolated
def test_work_on_the_stream_of_torch_spills_too():
    mx.set_memory_limit(64 * MIB)
    arrays = filled(16, 8 * MIB)
    with mx.cuda.use_torch_stream(torch.cuda.stream(torch.cuda.Stream())):
        for _ in range(3):
            assert_all(torch.from_dlpack(sum(arrays)), 120)
    assert mx.get_peak_memory() <= 64 * MIB


@isolated
def test_a_capture_refuses_a_spilled_array_and_takes_one_that_is_kept():
    mx.set_memory_limit(64 * MIB)
    first, kept = filled(2, 8 * MIB)
    mx.keep_on_gpu(kept)
    others = filled(16, 8 * MIB)
    mx.set_memory_limit(65 * MIB)  # A capture cannot spill to make room.
    graph = torch.cuda.CUDAGraph()
    with mx.cuda.use_torch_stream(torch.cuda.graph(graph)):
        with pytest.raises(RuntimeError, match="spilled array cannot be captured"):
            mx.async_eval(first.max())
        result = torch.from_dlpack(kept[:256] + 2)
    assert sum(x.max() for x in others).item() == 120
    graph.replay()
    assert_all(result, 3)
