"""DLPack and raw-stream scopes, with NumPy and ctypes as the peers."""

import copy
import ctypes
import threading
import types
import weakref

import mlx_like.core as mx
import numpy as np
import pytest

DTYPES = ["bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"]
DTYPES += ["float16", "float32", "float64", "complex64"]
VIEWS = {
    "whole": lambda x: x,
    "scalar": lambda x: x[1, 2, ...],
    "empty": lambda x: x[:0],
    "offset": lambda x: x[1:, 1:],
    "strided": lambda x: x[::2, ::3],
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-2],
}


def grid(dtype="float32"):
    return np.arange(24).reshape(4, 6).astype(dtype)


def on_host(x):
    return np.from_dlpack(x, device="cpu")


class Forwarding:
    """Speaks DLPack and nothing else, and notes what it is asked."""

    def __init__(self, inner):
        self.inner, self.requests = inner, []

    def __dlpack__(self, **keywords):
        self.requests.append(keywords)
        return self.inner.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()


class Legacy(Forwarding):
    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__(stream=stream)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_survives_both_ways(dtype):
    x = mx.from_dlpack(grid(dtype))
    np.testing.assert_array_equal(on_host(mx.concat([x, x])), [*grid(dtype)] * 2)
    assert on_host(x).dtype == dtype


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("wrap", [Forwarding, Legacy])
def test_every_layout_survives_both_ways(view, wrap):
    expected = view(grid())
    np.testing.assert_array_equal(mx.from_dlpack(wrap(expected)) + 1, expected + 1, strict=True)
    np.testing.assert_array_equal(mx.from_dlpack(expected, copy=True), expected, strict=True)
    ours = view(mx.array(grid()) * 1)
    np.testing.assert_array_equal(on_host(ours), expected, strict=True)
    np.testing.assert_array_equal(mx.from_dlpack(wrap(ours)), expected, strict=True)


def test_bfloat16_keeps_its_bits_and_its_device(device):
    x = mx.arange(5).astype(mx.bfloat16)
    y = mx.array(Forwarding(x))
    assert (y.dtype, y.tolist()) == (mx.bfloat16, [0, 1, 2, 3, 4])
    expected = (2, device.index) if device.type == mx.gpu else (1, 0)
    assert x.__dlpack_device__() == y.__dlpack_device__() == expected
    assert mx.from_dlpack(x[:0] + 1).__dlpack_device__() == expected


@pytest.mark.usefixtures("device")
def test_imported_memory_is_neither_cached_nor_overwritten():
    source = np.zeros(4096, np.float32)
    x = mx.from_dlpack(source)
    for value in (1, 2, 3):
        source[:] = value
        assert x.sum().item() == 4096 * value
    x[:5] = 9
    x += 1
    assert x[4:6].tolist() == [10, 4]
    assert (source == 3).all()


@pytest.mark.usefixtures("device")
def test_exported_memory_is_neither_cached_nor_overwritten():
    x = mx.add(mx.array(np.zeros(4096, np.float32)), 1, stream=mx.cpu)
    assert x.sum().item() == 4096
    view = np.from_dlpack(x)
    view[:] = 2
    assert x.sum().item() == 2 * 4096
    with mx.stream(mx.cpu):
        x[:5] = 9
    assert x[4:6].tolist() == [9, 2]
    assert (view == 2).all()


def test_an_export_outlives_its_array(device):
    capsule = (mx.arange(4096) + 1).__dlpack__(max_version=(1, 0))
    mx.eval([mx.arange(4096) * k for k in range(8)])
    mx.synchronize(device)
    np.testing.assert_array_equal(mx.from_dlpack(capsule), np.arange(4096) + 1)


def test_the_source_is_released_only_after_the_work_that_reads_it(device, gate):
    source, released = grid(), threading.Event()
    weakref.finalize(source, released.set)
    stream = mx.new_stream(mx.cpu)
    gate.wait(1, stream)
    total = mx.sum(mx.from_dlpack(source), stream=stream) + mx.zeros((), stream=device)
    mx.async_eval(total)
    del source
    assert not released.is_set()
    gate.signal(1)
    assert total.item() == grid().sum()
    assert released.wait(30)


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_capsule_that_nobody_uses_releases_its_memory(version):
    source, released = grid(), threading.Event()
    weakref.finalize(source, released.set)
    capsule = mx.from_dlpack(source).__dlpack__(max_version=version)
    del source
    assert not released.is_set()
    del capsule
    assert released.wait(30)


@pytest.mark.parametrize(
    ("version", "name"), [(None, "dltensor"), ((0, 8), "dltensor"), ((2, 0), "dltensor_versioned")]
)
def test_a_capsule_serves_once(version, name):
    capsule = mx.array([1, 2]).__dlpack__(max_version=version)
    assert f'"{name}"' in repr(capsule)
    assert mx.from_dlpack(capsule).tolist() == [1, 2]
    assert f'"used_{name}"' in repr(capsule)
    with pytest.raises(BufferError, match="each serves once"):
        mx.from_dlpack(capsule)


def test_read_only_memory_stays_so():
    source = grid()
    source.flags.writeable = False
    x = mx.from_dlpack(source)
    row = mx.reshape(x, (-1,), stream=mx.cpu)
    assert np.shares_memory(np.from_dlpack(x), source)
    assert not np.from_dlpack(x).flags.writeable
    assert not np.from_dlpack(row).flags.writeable
    assert np.from_dlpack(x, copy=True).flags.writeable
    assert not np.shares_memory(np.from_dlpack(Legacy(x)), source)
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__(copy=False)


@pytest.mark.parametrize(
    ("make", "shares"),
    [
        (mx.from_dlpack, True),
        (lambda a: mx.from_dlpack(a, copy=True), False),
        (lambda a: mx.asarray(a, copy=False), True),
        (mx.asarray, False),
        (mx.array, False),
        (lambda a: mx.array(Forwarding(a)), False),
    ],
)
def test_host_memory_is_shared_only_on_request(make, shares):
    source = np.zeros(3, np.float32)
    x = make(source)
    source[0] = 1
    assert x[0].item() == shares


def test_a_copy_that_is_needed_is_made_unless_it_is_forbidden():
    unaligned = np.zeros(17, np.uint8)[1:].view(np.float32)
    unaligned[:] = [1, 2, 3, 4]
    backwards = mx.from_dlpack(grid()[::-1])
    assert mx.from_dlpack(unaligned).tolist() == [1, 2, 3, 4]
    assert min(np.from_dlpack(backwards).strides) > 0
    for refused, words in [
        (lambda: mx.from_dlpack(unaligned, copy=False), "not aligned"),
        (lambda: np.from_dlpack(backwards, copy=False), "strides"),
        (lambda: mx.asarray(grid(), mx.int32, copy=False), "float32, not int32"),
    ]:
        with pytest.raises(BufferError, match=words) as caught:
            refused()
        assert isinstance(caught.value, ValueError)


def test_another_device_takes_a_copy(gpu):
    source = grid()
    x = mx.from_dlpack(source, device=gpu)
    source[:] = 0
    assert x.__dlpack_device__() == (2, 0)
    assert mx.from_dlpack(x, device=mx.cpu).__dlpack_device__() == (1, 0)
    np.testing.assert_array_equal(on_host(x), grid())
    with pytest.raises(BufferError, match="copy=False"):
        mx.from_dlpack(source, device=gpu, copy=False)
    with pytest.raises(BufferError, match="copy=False"):
        np.from_dlpack(x, device="cpu", copy=False)


def test_an_import_names_a_stream_that_is_not_the_default_one(gpu, gate):
    producer = Forwarding(mx.arange(4.0))
    x = mx.from_dlpack(producer)
    assert producer.requests[0]["stream"] > 2
    gate.wait(1, gpu)
    y = x + 1
    mx.async_eval(y)  # On an exported stream this would wait for the gate.
    gate.signal(1)
    assert y.tolist() == [1, 2, 3, 4]


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_the_array_interface_works_both_ways(view):
    x = view(mx.array(grid()) * 1)
    interface = x.__cuda_array_interface__
    assert (interface["version"], interface["stream"], interface["typestr"]) == (3, 1, "<f4")
    assert x.__cuda_array_interface__ == interface
    peer = types.SimpleNamespace(__cuda_array_interface__=interface, owner=x)
    for make in (mx.asarray, mx.array):
        np.testing.assert_array_equal(make(peer), view(grid()), strict=True)


@pytest.mark.usefixtures("gpu")
def test_unaligned_device_memory_is_copied():
    x = mx.arange(11, dtype=mx.uint8)
    address = x.__cuda_array_interface__["data"][0]
    changes = {"data": (address + 1, False), "shape": (3,), "strides": (3,), "typestr": "<u2"}
    peer = types.SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__ | changes)
    assert mx.asarray(peer).tolist() == [0x0201, 0x0504, 0x0807]


@pytest.mark.usefixtures("gpu")
def test_a_small_result_or_a_constant_is_exported_on_its_gpu():
    for x in (mx.ones(4096), mx.arange(3).sum(), mx.array(grid()) + 1):
        assert x.__dlpack_device__() == (2, 0)
    x = mx.arange(3) + 1
    mx.eval(x)
    assert x.tolist() == [1, 2, 3]
    assert x.__dlpack_device__() == (2, 0)


def test_a_probe_finds_no_array_interface_where_there_can_be_none(device):
    assert hasattr(mx.ones(3) + 1, "__cuda_array_interface__") == (device.type == mx.gpu)
    assert not hasattr(mx.ones(3, mx.bfloat16) + 1, "__cuda_array_interface__")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"stream": 0}, "stream 0"),
        ({"mask": 1}, "masked"),
        ({"typestr": ">f4"}, ">f4"),
        ({"strides": (4, 4)}, "do not fit"),
        ({"shape": (-1,)}, "-1"),
        ({"data": (0, False)}, "null address"),
    ],
)
def test_a_bad_array_interface_is_refused(changes, words):
    interface = {"shape": (2,), "typestr": "<f4", "data": (256, False), "version": 3}
    with pytest.raises(ValueError, match=words):
        mx.asarray(types.SimpleNamespace(__cuda_array_interface__=interface | changes))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: mx.from_dlpack([1]), AttributeError, "__dlpack"),
        (lambda x: mx.from_dlpack(np.zeros(1, complex), copy=False), BufferError, "complex128"),
        (lambda x: x.__dlpack__(stream=0), ValueError, "legacy default stream is 1"),
        (lambda x: x.__dlpack__(stream=5), ValueError, "on the CPU"),
        (lambda x: x.__dlpack__(dl_device=(8, 0)), BufferError, "device type 8"),
        (lambda x: x.__dlpack__(dl_device=(2, 99)), BufferError, r"\(2, 99\)"),
        (lambda x: x.__dlpack__(max_version=1), TypeError, "max_version"),
        (lambda x: on_host(x[mx.array([7])]), IndexError, "7"),
        (lambda x: mx.cuda.use_raw_stream(mx.cpu, 1), ValueError, "not a GPU"),
        (lambda x: mx.cuda.use_raw_stream(-1, 1), ValueError, "not a GPU"),
        (lambda x: mx.cuda.use_raw_stream(0, "1"), TypeError, "c_void_p"),
        (lambda x: mx.cuda.use_raw_stream(0, -1), ValueError, "-1"),
        (lambda x: mx.cuda.use_torch_stream(5), TypeError, "context manager"),
        (lambda x: mx.new_stream(mx.cpu).__cuda_stream__(), ValueError, "GPU stream"),
        (lambda x: mx.cuda.stream_wait_value(256, 1, mx.cpu), ValueError, "not on a GPU"),
        (lambda x: mx.cuda.split_device(0, 0, 8), ValueError, "positive"),
        (lambda x: mx.cuda.split_device_by_sm_count(0, [8, -1]), ValueError, "positive"),
        (lambda x: mx.cuda.sm_count_constraint(5, 2), ValueError, "5.2"),
    ],
)
def test_a_bad_request_is_explained(call, error, words):
    with pytest.raises(error, match=words):
        call(mx.array([1.0, 2.0]))


@pytest.mark.parametrize(
    ("flag", "value", "words"),
    [
        (lambda: mx.zeros(2, mx.int32), 1, "one int32"),
        (lambda: mx.zeros(1), 1, "one int32"),
        (lambda: np.zeros(1, np.int32), 1, "device or pinned"),
        (lambda: mx.array([0]), 1, "flag is on"),
        (lambda: 258, 1, "multiple of 4"),
        (lambda: 256, 2**31, "32 bits"),
        (lambda: 256, 2**32, "32 bits"),
    ],
)
def test_a_bad_flag_is_refused(gpu, flag, value, words):
    with pytest.raises(ValueError, match=words):
        mx.cuda.stream_wait_value(flag(), value, gpu)


def test_partition_sizes_follow_the_compute_capability():
    sizes = [mx.cuda.sm_count_constraint(major, 0) for major in (6, 7, 8, 9, 12)]
    assert sizes == [(1, 1), (2, 2), (4, 2), (8, 8), (8, 8)]


def test_raw_scopes_nest_for_each_device():
    outside = mx.default_device()
    with mx.cuda.use_raw_stream(0, 0x1000) as stream:
        assert mx.default_device() == stream.device == mx.gpu
        with mx.cuda.use_raw_stream(mx.gpu, 0x2000), mx.cuda.use_raw_stream(1, 0x3000):
            assert mx.cuda.get_raw_stream(0) == 0x2000
            assert mx.cuda.get_raw_stream(mx.Device(mx.gpu, 1)) == 0x3000
        assert (mx.cuda.get_raw_stream(0), mx.cuda.get_raw_stream(1)) == (0x1000, 0)
    assert mx.cuda.get_raw_stream(0) == 0
    assert mx.default_device() == outside


def test_an_exception_restores_the_earlier_stream():
    with mx.cuda.use_raw_stream(0, 0x1000):
        with pytest.raises(KeyError), mx.cuda.use_raw_stream(0, 0x2000):
            raise KeyError
        assert mx.cuda.get_raw_stream(0) == 0x1000


def test_a_scope_belongs_to_its_thread():
    scope, seen = mx.cuda.use_raw_stream(0, 0x1000), []

    def look():
        seen.append(mx.cuda.get_raw_stream(0))
        with scope:
            seen.append(mx.cuda.get_raw_stream(0))

    with scope:
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
        assert [*seen, mx.cuda.get_raw_stream(0)] == [0, 0x1000, 0x1000]


@pytest.mark.parametrize(
    ("handle", "expected"),
    [
        (2**63, 2**63),
        (np.int64(64), 64),
        (ctypes.c_void_p(64), 64),
        (ctypes.c_void_p(), 0),
        (types.SimpleNamespace(__cuda_stream__=lambda: (0, 64)), 64),
    ],
)
def test_a_handle_has_many_forms(handle, expected):
    with mx.cuda.use_raw_stream(0, 0x1000), mx.cuda.use_raw_stream(0, handle):
        assert mx.cuda.get_raw_stream(0) == expected


def test_a_scope_names_its_stream_to_a_producer_and_submits_when_it_ends(gpu):
    stream, producer = mx.new_stream(gpu, priority=-1), Forwarding(mx.arange(4.0))
    with mx.cuda.use_raw_stream(gpu, stream):
        y = mx.from_dlpack(producer) * 2
    assert producer.requests[0]["stream"] == stream.__cuda_stream__()[1]
    assert y.tolist() == [0, 2, 4, 6]


def test_exit_is_clean_while_both_sides_hold_the_others_memory(run_python):
    run_python("""
        import numpy as np
        kept = np.from_dlpack(mx.from_dlpack(np.ones(9)))
        for _ in range(2000):
            mx.async_eval(mx.from_dlpack(np.ones(9, np.float32)) + 1)
    """)


@pytest.mark.parametrize(
    "snapshot", [mx.array, copy.copy, copy.deepcopy, lambda x: mx.asarray(x, copy=True)]
)
def test_a_copy_of_shared_memory_keeps_its_values(snapshot):
    source = np.ones(4, np.float32)
    kept = snapshot(mx.from_dlpack(source))
    source[0] = 9
    assert kept.tolist() == [1, 1, 1, 1]


def test_scopes_that_overlap_without_nesting_raise():
    first, second = mx.cuda.use_raw_stream(0, 100), mx.cuda.use_raw_stream(0, 200)
    first.__enter__()
    second.__enter__()
    for scope in (first, second):
        with pytest.raises(RuntimeError, match="without nesting"):
            scope.__exit__(None, None, None)
    assert mx.cuda.get_raw_stream(0) == 0
