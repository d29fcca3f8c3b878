"""Two GPUs in one process. These run wherever there are two, real or simulated."""

import types
from concurrent.futures import ThreadPoolExecutor

import mlx_like.core as mx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlx_like.nn as nn
import mlx_like.optimizers as optim
from conftest import GPU_COUNT, PATIENCE, eventually, through
from mlx_like.utils import tree_flatten

pytestmark = pytest.mark.skipif(GPU_COUNT < 2, reason="it needs two GPUs")
needs_cuda = pytest.mark.skipif(
    GPU_COUNT < 2 or mx.device_info(mx.gpu)["architecture"] == "simulated",
    reason="it needs two CUDA GPUs",
)

# Too many for pinned memory, where a small result is left for any device to read.
COUNT = 10_000


@pytest.fixture(params=[(0, 1), (1, 0)], ids=["0 to 1", "1 to 0"])
def pair(request):
    return tuple(mx.Device(mx.gpu, index) for index in request.param)


def ramp_on(device, count=COUNT):
    x = mx.arange(count, dtype=mx.float32, stream=device)
    mx.eval(x)
    return x


def active_memory(device):
    with mx.stream(device):
        return mx.get_active_memory()


@pytest.mark.parametrize("count", [0, 1, 100, COUNT])
def test_a_value_goes_to_the_other_gpu_and_back(pair, count):
    here, there = pair
    x = mx.arange(count, stream=here)
    for _ in range(3):
        x = mx.multiply(mx.add(x, 1, stream=there), 2, stream=here)
    assert_array_equal(x, 8 * np.arange(count) + 14)


def test_a_view_is_read_on_the_other_gpu(pair):
    here, there = pair
    with mx.stream(here):
        view = ramp_on(here).reshape(100, 100).T[::-2, 3:]
    expected = np.arange(COUNT).reshape(100, 100).T[::-2, 3:]
    assert_array_equal(mx.negative(view, stream=there), -expected)


def test_a_value_is_copied_once_and_not_through_the_host(pair, counted):
    here, there = pair
    x = ramp_on(here)
    assert counted(mx.add(x, 1, stream=there))["bytes_copied"] == x.nbytes
    assert counted(mx.add(x, 2, stream=mx.new_stream(there)))["bytes_copied"] == 0
    assert counted(mx.add(x, 3, stream=here))["bytes_copied"] == 0


def test_an_update_reaches_the_gpu_that_has_the_old_value(pair):
    here, there = pair
    x = ramp_on(here)
    for step in range(1, 4):
        mx.async_eval(before := mx.max(x, stream=there))
        with mx.stream(there if step == 2 else here):
            x[0] = step * COUNT
        assert before.item() == max(COUNT - 1, (step - 1) * COUNT)
        assert [mx.max(x, stream=device).item() for device in pair] == [step * COUNT] * 2


def test_a_held_producer_blocks_no_caller_and_no_other_copy(pair, gate):
    here, there = pair
    producer = mx.new_stream(here)
    gate.wait(1, producer)
    held = mx.add(mx.ones(COUNT, stream=producer), 1, stream=mx.new_stream(there))
    mx.async_eval(held)
    assert mx.max(ramp_on(here), stream=there).item() == COUNT - 1
    assert not held.is_ready()
    gate.signal(1)
    assert_array_equal(held, np.full(COUNT, 2))


def test_an_event_orders_streams_of_two_gpus(pair, latch):
    first, second = (mx.new_stream(device) for device in pair)
    event = mx.Event()
    earlier = mx.add(through(latch, mx.array([1]), mx.new_stream(mx.cpu)), 1, stream=first)
    mx.async_eval(earlier)
    event.signal(1, first)
    event.wait(1, second)
    later = mx.ones(3, stream=second)
    mx.async_eval(later)
    assert latch.entered.wait(PATIENCE)
    assert not later.is_ready()
    latch.opened.set()
    mx.eval(later)
    assert earlier.is_ready()


def test_a_bad_index_on_one_gpu_spoils_only_its_dependents_on_the_other(pair):
    here, there = pair
    x = ramp_on(here)
    picked = mx.take(x, mx.arange(1, COUNT + 1, stream=here), stream=here)
    bad, good = mx.max(picked, stream=there), mx.max(x, stream=there)
    mx.async_eval(bad, good)
    with pytest.raises(IndexError):
        bad.item()
    assert good.item() == COUNT - 1


def test_threads_send_values_both_ways_at_once():
    def bounce(first):
        streams = [mx.new_stream(mx.Device(mx.gpu, index)) for index in (first, 1 - first)]
        x = mx.zeros(COUNT, stream=streams[0])
        for step in range(20):
            x = mx.add(x, 1, stream=streams[step % 2])
            mx.async_eval(x)
        return np.unique(x).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(bounce, [0, 1, 0, 1])) == [[20]] * 4


class Stages(nn.Module):
    def __init__(self, devices):
        super().__init__()
        self._devices = devices
        self.layers = [nn.Linear(72, 72) for _ in devices]

    def __call__(self, x):
        for device, layer in zip(self._devices, self.layers, strict=True):
            with mx.stream(device):
                x = mx.tanh(layer(x))
        return x


def trained(devices, transform):
    mx.random.seed(0)
    model, optimizer, x = Stages(devices), optim.SGD(0.5), mx.random.normal((64, 72))
    optimizer.init(model.trainable_parameters())
    state = [model.state, optimizer.state]

    def step(x):
        _, gradients = nn.value_and_grad(model, lambda: nn.losses.mse_loss(model(x), x))()
        optimizer.update(model, gradients)

    step = transform(step, inputs=state, outputs=state)
    for _ in range(3):
        step(x)
        mx.async_eval(state)
    return np.concatenate([np.ravel(x) for _, x in tree_flatten(model.parameters())])


@pytest.mark.parametrize(
    "transform", [lambda step, **_: step, mx.compile], ids=["plain", "compiled"]
)
def test_a_model_split_over_two_gpus_learns_what_it_does_on_the_cpu(pair, transform):
    assert_allclose(trained(pair, transform), trained([mx.cpu] * 2, transform), atol=1e-5)


def test_each_part_of_a_backward_pass_runs_where_its_forward_part_did(pair):
    model, x = Stages(pair), mx.ones((8, 72))
    _, gradients = nn.value_and_grad(model, lambda: model(x).sum())()
    assert [layer["weight"].device for layer in gradients["layers"]] == list(pair)


def test_a_compiled_function_follows_the_default_device(pair):
    doubled = mx.compile(lambda x: 2 * x)
    for device in (*pair, *pair):
        with mx.stream(device):
            y = doubled(mx.arange(3))
        assert (y.device, y.tolist()) == (device, [0, 2, 4])


def test_a_seed_gives_the_same_numbers_on_either_gpu(pair):
    def draws(devices):
        mx.random.seed(5)
        return [mx.random.randint(0, 1000, (4,), stream=device).tolist() for device in devices]

    assert draws(pair) == draws([mx.cpu] * 2)


def test_each_gpu_has_its_own_memory_and_limit(pair):
    here, there = pair
    size = 1 << 20
    x = mx.zeros(size, mx.uint8, stream=here)
    mx.eval(x)
    with mx.stream(there):
        earlier = mx.set_memory_limit(size // 2)
    try:
        assert mx.max(x, stream=here).item() == 0
        with pytest.raises(MemoryError, match=f"GPU {there.index}"):
            mx.max(x, stream=there).item()
    finally:
        with mx.stream(there):
            mx.set_memory_limit(earlier)
    assert mx.max(x, stream=there).item() == 0
    with_copies = [active_memory(device) for device in pair]
    del x
    for device, before in zip(pair, with_copies, strict=True):
        assert eventually(lambda d=device, most=before - size: active_memory(d) <= most)


def test_the_default_device_may_be_the_second_gpu(run_python, tmp_path):
    run_python(f"""
        second = mx.Device(mx.gpu, 1)
        mx.set_default_device(second)
        mx.save("{tmp_path}/x.npy", mx.random.normal((100, 100)))
        x = mx.load("{tmp_path}/x.npy")
        y = mx.abs(x, stream=mx.cpu) + x
        assert (y.device, y.min().item()) == (second, 0)
        assert mx.device_info() == mx.device_info(second)
        with mx.stream(mx.gpu):
            assert mx.get_peak_memory() == 0
    """)


def test_a_gpu_that_does_not_exist_is_refused():
    absent = mx.Device(mx.gpu, GPU_COUNT)
    assert not mx.is_available(absent)
    for use in (mx.new_stream, mx.set_default_device, lambda d: mx.ones(1, stream=d)):
        with pytest.raises((ValueError, RuntimeError), match=str(GPU_COUNT)):
            use(absent)


def test_dlpack_names_the_gpu_and_copies_to_the_other_on_request(pair):
    here, there = pair
    x = ramp_on(here)
    assert x.__dlpack_device__() == (2, here.index)
    with mx.stream(there):
        shared = mx.from_dlpack(x, copy=False)
    moved = mx.from_dlpack(x, device=there)
    sent = mx.from_dlpack(x.__dlpack__(dl_device=(2, there.index), stream=-1))
    mx.synchronize(there)
    assert [y.device for y in (shared, moved, sent)] == [here, there, there]
    for y in (shared, moved, sent):
        assert_array_equal(mx.add(y, 0, stream=there), np.arange(COUNT))
    with pytest.raises(BufferError, match="copy=False"):
        mx.from_dlpack(x, device=there, copy=False)


def test_memory_from_the_array_interface_is_read_on_the_gpu_that_has_it(pair):
    here, there = pair
    x = ramp_on(here)
    peer = types.SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__, owner=x)
    with mx.stream(there):
        y = mx.asarray(peer)
        assert (y.device, y.max().item()) == (here, COUNT - 1)


def test_a_foreign_stream_reads_and_feeds_the_other_gpu(pair):
    here, there = pair
    owner, x = mx.new_stream(there), ramp_on(here)
    with mx.cuda.use_raw_stream(there, owner):
        y = x + 1
    assert mx.max(y, stream=here).item() == COUNT
    refusal = pytest.raises((ValueError, RuntimeError), match=f"GPU {here.index}")
    with refusal, mx.cuda.use_raw_stream(here, owner):
        mx.eval(x + 2)


@needs_cuda
def test_a_custom_kernel_runs_on_each_gpu(pair):
    kernel = mx.fast.cuda_kernel("next", ["x"], ["out"], "out[threadIdx.x] = x[threadIdx.x] + 1;")
    x = mx.arange(4)
    for device in (*pair, *pair):
        (x,) = kernel(
            inputs=[x],
            output_shapes=[x.shape],
            output_dtypes=[x.dtype],
            grid=(4, 1, 1),
            threadgroup=(4, 1, 1),
            stream=device,
        )
    assert x.tolist() == [4, 5, 6, 7]


@needs_cuda
def test_both_gpus_may_be_split_at_once(pair):
    first, second = (mx.cuda.split_device(device, 1, 8)[0][0] for device in pair)
    assert (first.device, second.device) == pair
    assert mx.max(ramp_on(first), stream=second).item() == COUNT - 1
