"""Our work inside `torch.cuda.graph`. A spoiled capture can spoil its process."""

import threading

import mlx_like.core as mx
import pytest
import torch
from gpu_peers import SIZE, assert_all, isolated, needs_gpu

pytestmark = needs_gpu


def capturing(graph):
    return mx.cuda.use_torch_stream(torch.cuda.graph(graph))


def ready(x):
    mx.eval(x)
    return x


@isolated
def test_cold_kernels_and_a_first_product_replay_on_new_inputs():
    x, weight = torch.zeros(256, 256, device="cuda"), torch.randn(256, 256, device="cuda") / 16
    graph = torch.cuda.CUDAGraph()
    with capturing(graph):
        hidden = mx.tanh(mx.from_dlpack(x * 2) @ mx.from_dlpack(weight))
        result = torch.from_dlpack(mx.softmax(hidden, axis=1)) + 1
    for _ in range(3):
        x.normal_()
        graph.replay()
        expected = torch.softmax(torch.tanh(x * 2 @ weight), 1)
        torch.testing.assert_close(result - 1, expected, rtol=1e-2, atol=1e-6)


@isolated
def test_a_cold_custom_kernel_is_captured():
    source = "out[threadIdx.x] = 3 * x[threadIdx.x];"
    triple = mx.fast.cuda_kernel("triple", ["x"], ["out"], source)
    x, graph = torch.zeros(64, device="cuda"), torch.cuda.CUDAGraph()
    with capturing(graph):
        (y,) = triple(
            inputs=[mx.from_dlpack(x)],
            output_shapes=[(64,)],
            output_dtypes=[mx.float32],
            grid=(64, 1, 1),
            threadgroup=(64, 1, 1),
        )
        result = torch.from_dlpack(y)
    del triple, y
    for value in (1, 2):
        x.fill_(value)
        graph.replay()
        assert_all(result, 3 * value)


@isolated
def test_a_graph_keeps_its_memory_after_our_arrays_are_gone():
    x, result = torch.zeros(SIZE, device="cuda"), torch.zeros(SIZE, device="cuda")
    bias, graph = ready(mx.full(SIZE, 3.0)), torch.cuda.CUDAGraph()
    with capturing(graph):
        y = mx.from_dlpack(x) + bias
        mx.async_eval(y)
        result.copy_(torch.from_dlpack(y + y.sum()))
    del bias, y
    for value in (1, 2):
        mx.clear_cache()
        others = ready([mx.full(SIZE, -1.0) for _ in range(16)])
        x.fill_(value)
        graph.replay()
        assert_all(result, (value + 3) * (SIZE + 1))
        assert_all(mx.stack(others), -1)


@isolated
def test_what_is_still_lazy_when_the_scope_ends_is_captured():
    x, graph = torch.zeros(SIZE, device="cuda"), torch.cuda.CUDAGraph()
    with capturing(graph):
        y = mx.from_dlpack(x) * 2
    result = torch.from_dlpack(y)
    for value in (1, 2):
        x.fill_(value)
        graph.replay()
        assert_all(result, 2 * value)


@isolated
def test_a_capture_survives_imports_and_arrays_that_other_threads_drop():
    class Subclass(torch.Tensor):
        pass

    x, graph = torch.zeros(SIZE, device="cuda"), torch.cuda.CUDAGraph()
    doomed = ready([mx.full(1 << 22, 1.0), mx.from_dlpack(torch.ones(SIZE, device="cuda")) + 1])
    doomed += [mx.from_dlpack(torch.ones(SIZE, device="cuda")), torch.from_dlpack(mx.ones(SIZE))]
    with torch.cuda.graph(graph):
        first = mx.from_dlpack(x + 1)
        thread = threading.Thread(target=doomed.clear)
        thread.start()
        thread.join()
        with mx.cuda.use_torch_stream():
            result = torch.from_dlpack(first * mx.from_dlpack((x + 2).as_subclass(Subclass)))
    x.fill_(3)
    graph.replay()
    assert_all(result, 20)


@isolated
def test_what_cannot_be_captured_is_refused():
    x, gate, held = torch.ones(SIZE, device="cuda"), mx.Event(), mx.new_stream(mx.cpu)
    gate.wait(1, held)
    unfinished = mx.ones(SIZE, stream=held)
    mx.async_eval(unfinished)
    try:
        for mistake in (
            lambda ours: torch.from_dlpack(ours + unfinished),
            lambda ours: ours.sum().item(),
            lambda ours: (ours + 1).tolist(),
        ):
            with (
                pytest.raises(Exception, match=r"^\[.*[cC]aptur"),
                capturing(torch.cuda.CUDAGraph()),
            ):
                mistake(mx.from_dlpack(x + 1))
            assert not torch.cuda.is_current_stream_capturing()
    finally:
        gate.signal()
    assert_all(mx.from_dlpack(x) + unfinished, 2)
