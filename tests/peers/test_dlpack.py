"""DLPack and the CUDA array interface, against torch, CuPy and JAX."""

import types

import mlx_like.core as mx
import numpy as np
import pytest
import torch
from gpu_peers import SIZE, assert_all, dawdle, isolated, needs_gpu, parked, slow_array, slow_tensor

DTYPES = ["bool", "uint8", "int16", "int64", "float16", "bfloat16", "float64", "complex64"]
VIEWS = {
    "whole": lambda x: x,
    "scalar": lambda x: x[1, 2],
    "empty": lambda x: x[:0],
    "offset": lambda x: x[1:, 1:],
    "strided": lambda x: x[::2, ::3],
    "transposed": lambda x: x.T,
}
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


class Subclass(torch.Tensor):
    """It is imported through `__dlpack__`, and a plain tensor through DLPack's function table."""


class InterfaceOnly:
    def __init__(self, inner):
        self.inner, self.__cuda_array_interface__ = inner, inner.__cuda_array_interface__


both_routes = pytest.mark.parametrize("kind", [torch.Tensor, Subclass])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    with mx.stream(mx.cpu if request.param == "cpu" else mx.gpu):
        yield request.param


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def jnp():
    return pytest.importorskip("jax.numpy")


@pytest.mark.parametrize("dtype", DTYPES)
def test_torch_shares_every_dtype(device, dtype):
    tensor = torch.arange(6, device=device).to(getattr(torch, dtype))
    x = mx.from_dlpack(tensor)
    assert x.tolist() == mx.array(tensor).tolist() == tensor.tolist()
    assert torch.from_dlpack(x).data_ptr() == tensor.data_ptr()
    torch.testing.assert_close(torch.from_dlpack(mx.concat([x, x])), tensor.repeat(2))


@both_routes
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_torch_shares_every_layout(device, view, kind):
    tensor = view(torch.tensor(GRID, device=device))
    x = mx.from_dlpack(tensor.as_subclass(kind))
    torch.testing.assert_close(torch.from_dlpack(x), tensor)
    torch.testing.assert_close(torch.from_dlpack(x * 2), tensor * 2)
    assert tensor.numel() == 0 or torch.from_dlpack(x).data_ptr() == tensor.data_ptr()


def test_torch_is_spared_negative_strides(device):
    x = mx.arange(6.0)
    mx.eval(x)
    assert torch.from_dlpack(x[::-1]).tolist() == [5, 4, 3, 2, 1, 0]
    if device == "cuda":
        assert torch.as_tensor(x[::-1], device=device).tolist() == [5, 4, 3, 2, 1, 0]


def test_what_torch_will_not_export_is_refused(device):
    with pytest.raises(BufferError, match="gradient"):
        mx.from_dlpack(torch.ones(2, device=device, requires_grad=True))
    with pytest.raises(BufferError, match="conjugate"):
        mx.from_dlpack(torch.ones(2, device=device, dtype=torch.complex64).conj())


def test_memory_that_torch_writes_is_neither_cached_nor_overwritten(device):
    tensor = torch.zeros(SIZE, device=device)
    x = mx.from_dlpack(tensor)
    for value in (1, 2):
        assert tensor.fill_(value).sum().item() == SIZE * value
        assert x.sum().item() == mx.sum(x, stream=mx.cpu).item() == SIZE * value
    x[:5] = 9
    assert x[4:6].tolist() == [9, 2]
    assert_all(tensor, 2)


@needs_gpu
@both_routes
@pytest.mark.parametrize("consumer", [mx.gpu, mx.cpu])
def test_an_import_waits_for_a_slow_producer(consumer, kind):
    for stream in (torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.default_stream()):
        with torch.cuda.stream(stream):
            tensor, value = slow_tensor()
            x = mx.from_dlpack(tensor.as_subclass(kind))
        assert_all(mx.add(x, 1, stream=consumer), value + 1)


@needs_gpu
@pytest.mark.parametrize("copy", [None, True])
def test_a_consumers_stream_waits_for_a_slow_export(copy):
    for stream in (torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.default_stream()):
        x, value = slow_array()
        with torch.cuda.stream(stream):
            assert_all(torch.from_dlpack(x, copy=copy), value)


@needs_gpu
@isolated
def test_the_host_waits_in_neither_direction():
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    for value, kind in enumerate([torch.Tensor, Subclass] * 2):
        with parked(producer, rehearsal=value < 2):
            with torch.cuda.stream(producer):
                tensor = torch.full((SIZE,), float(value), device="cuda")
                x = mx.from_dlpack(tensor.as_subclass(kind))
            with torch.cuda.stream(consumer):
                shared = torch.from_dlpack(x * 2)
                result = shared + 1
            assert value < 2 or not consumer.query(), "the consumer did not wait"
        consumer.synchronize()
        assert_all(result, 2 * value + 1)


@needs_gpu
@both_routes
def test_a_copy_keeps_the_values_that_a_tensor_had(kind):
    for _ in range(2):
        tensor, value = slow_tensor()
        before = mx.counters()["bytes_copied"]
        x = mx.array(tensor.as_subclass(kind))
        tensor.fill_(-1)
        mx.eval(x)
        assert mx.counters()["bytes_copied"] == before
        assert_all(x, value)


@needs_gpu
def test_a_tensor_that_torch_drops_lives_until_we_have_read_it():
    for _ in range(2):
        late, value = slow_array()
        total = mx.from_dlpack(torch.ones(SIZE, device="cuda")) + late
        mx.async_eval(total)
        others = [torch.full((SIZE,), -1.0, device="cuda") for _ in range(8)]
        assert_all(total, value + 1)
        assert_all(others[0], -1)


@needs_gpu
def test_an_array_that_we_drop_lives_until_torch_has_read_it():
    for value in (1.0, 2.0, 3.0):
        tensor = torch.from_dlpack(mx.full(SIZE, value))
        dawdle()
        result = tensor + 1
        del tensor
        mx.eval([mx.full(SIZE, -1.0) for _ in range(8)])
        assert_all(result, value + 1)


@needs_gpu
def test_pinned_memory_is_shared_as_the_hosts():
    tensor = torch.ones(4).pin_memory()
    assert torch.from_dlpack(mx.from_dlpack(tensor)).data_ptr() == tensor.data_ptr()
    assert_all(mx.from_dlpack(tensor) + 1, 2)


@needs_gpu
def test_torch_speaks_the_array_interface():
    for _ in range(2):
        x, value = slow_array()
        tensor = torch.as_tensor(x, device="cuda")
        assert tensor.data_ptr() == x.__cuda_array_interface__["data"][0]
        assert_all(tensor, value)
    assert_all(mx.asarray(InterfaceOnly(tensor)) + 1, value + 1)


@needs_gpu
@pytest.mark.parametrize("view", [*VIEWS.values(), lambda x: x[::-1, ::-2]], ids=[*VIEWS, "back"])
def test_cupy_shares_every_layout(cupy, view):
    theirs = view(cupy.asarray(GRID))
    for x in (mx.from_dlpack(theirs), mx.asarray(InterfaceOnly(theirs)), mx.array(theirs)):
        np.testing.assert_array_equal(x + 1, view(GRID) + 1)
        np.testing.assert_array_equal(cupy.from_dlpack(x).get(), view(GRID))
        np.testing.assert_array_equal(cupy.asarray(x).get(), view(GRID))


@needs_gpu
@pytest.mark.parametrize("route", ["dlpack", "interface"])
def test_cupy_and_we_wait_for_each_other(cupy, route):
    stream = cupy.cuda.Stream(non_blocking=True)
    for _ in range(2):
        with stream, torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            x, value = slow_array()
            theirs = cupy.from_dlpack(x) if route == "dlpack" else cupy.asarray(x)
            assert theirs.data.ptr == x.__cuda_array_interface__["data"][0]
            result = theirs.copy()
            dawdle()
            result += 1
            back = mx.asarray(result if route == "dlpack" else InterfaceOnly(result))
        assert_all(back + 1, value + 2)


@needs_gpu
def test_managed_memory_is_shared_as_the_gpus(cupy):
    theirs = cupy.ndarray(4, cupy.float32, cupy.cuda.malloc_managed(16))
    theirs.fill(3)
    assert_all(mx.from_dlpack(theirs) + 1, 4)


@needs_gpu
def test_a_read_only_interface_is_passed_on():
    tensor = torch.ones(4, device="cuda")
    interface = tensor.__cuda_array_interface__ | {"data": (tensor.data_ptr(), True), "stream": 1}
    x = mx.asarray(types.SimpleNamespace(__cuda_array_interface__=interface, owner=tensor))
    assert x.__cuda_array_interface__["data"] == (tensor.data_ptr(), True)


@needs_gpu
def test_jax_and_we_wait_for_each_other(jnp):
    for _ in range(2):
        x, value = slow_array()
        theirs = jnp.from_dlpack(x)
        assert_all(theirs, value)
        assert theirs.unsafe_buffer_pointer() == x.__cuda_array_interface__["data"][0]

        product = matrix = jnp.full((8192, 8192), 1 / 8192, jnp.bfloat16)
        for _ in range(32):
            product = product @ matrix
        late = product[0].astype(jnp.float32) * (8192.0 * value)
        ours = mx.from_dlpack(late)
        assert_all(ours + 1, value + 1)
        assert ours.__cuda_array_interface__["data"][0] == late.unsafe_buffer_pointer()


@needs_gpu
@pytest.mark.parametrize("dtype", ["bool", "int32", "bfloat16"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_jax_shares_dtypes_and_shapes(jnp, dtype, shape):
    theirs = jnp.ones(shape, dtype)
    for x in (mx.from_dlpack(theirs), mx.array(theirs)):
        back = jnp.from_dlpack(x)
        assert (back.dtype, back.shape, back.tolist()) == (theirs.dtype, shape, theirs.tolist())
