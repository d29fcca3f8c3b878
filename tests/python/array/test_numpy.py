"""Arrays from buffers, and NumPy's views of arrays."""

import array
import ctypes
import io

import ml_dtypes
import mlx_like.core as mx
import numpy as np
import pytest

NAMES = [
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("bool_", "float16", "float32", "float64", "complex64"),
]
LAYOUTS = {
    "contiguous": lambda a: a,
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, :, ::-2],
    "broadcast": lambda a: np.broadcast_to(a[0, 0], (5, 4)),
    "empty": lambda a: a[:, :0],
    "rank 0": lambda a: a[1, 1, 1, ...],
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">"))[:, 1:],
    "unaligned": lambda a: np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", NAMES)
def test_every_dtype_and_layout_makes_the_round_trip(name, layout):
    given = LAYOUTS[layout](np.arange(24).reshape(2, 3, 4).astype(getattr(np, name)))
    back = np.array(mx.array(given, getattr(mx, name)))
    assert (back.dtype.type, back.shape) == (getattr(np, name), given.shape)
    assert back.tolist() == mx.array(given, mx.complex64).tolist() == given.tolist()


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        (np.array([1.5]), mx.float32),
        (np.array([1 + 2j, 3j], ">c16"), mx.complex64),
        (np.array([2**40]), mx.int64),
        (np.int8(3), mx.int8),
        (np.float16(1.5), mx.float16),
        (np.float64(1.5), mx.float32),
        (np.bool_(True), mx.bool_),
        (np.array([[1.5, 2], [3, 4]], ml_dtypes.bfloat16).T, mx.bfloat16),
        (ml_dtypes.bfloat16(1.5), mx.bfloat16),
        (array.array("h", [1, -2]), mx.int16),
        (memoryview(b"abc")[::2], mx.uint8),
    ],
)
def test_dtypes_are_kept_but_doubles_narrow(given, dtype):
    x = mx.array(given)
    assert (x.dtype, x.tolist()) == (dtype, given.tolist())


def test_other_exporters_are_read():
    class Foreign:
        def __array__(self):
            return np.int16([1, 2])

    assert mx.array(Foreign()).tolist() == [1, 2]
    assert mx.array((ctypes.c_long * 2 * 1)((1, 2))).tolist() == [[1, 2]]
    assert mx.array(np.uint8([0, 7]).view(bool)).astype(mx.int32).tolist() == [0, 1]


@pytest.mark.parametrize("dtype", [object, "U2", "M8[s]", "i4,i4", "g", ml_dtypes.float8_e5m2])
def test_elements_that_have_no_dtype_are_refused(dtype):
    with pytest.raises(TypeError, match=r"\[array\].*no dtype"):
        mx.array(np.zeros(2, dtype))


def test_an_array_keeps_its_values_when_the_source_changes(device):
    source = np.ones(3, np.float32)
    made, pending = mx.array(source), mx.zeros(3) + source
    source[:] = 9
    assert made.tolist() == pending.tolist() == [1, 1, 1]


def test_numpy_arrays_are_strong_operands_and_its_scalars_are_weak():
    half = mx.ones(2, mx.float16)
    assert (half + np.ones(2, np.float32)).dtype == mx.float32
    for scalar in (np.float32(2), np.sqrt(4), np.int64(2), ml_dtypes.bfloat16(2)):
        for product in (half * scalar, scalar * half):
            assert (product.dtype, product.tolist()) == (mx.float16, [2, 2])
    assert isinstance(np.ones(2) + half, np.ndarray)


def test_bfloat16_says_how_to_leave():
    for export in (np.array, memoryview):
        with pytest.raises(ValueError, match=r"astype\(mx.float32\)"):
            export(mx.ones(2, mx.bfloat16))


def test_a_write_through_a_view_reaches_that_array_alone(device):
    x = mx.arange(3) * 2
    mx.eval(x)
    others = [x[:], x[::-1][::-1], mx.array(x), x + 0]
    view = np.asarray(x)
    view[0] = 7
    between = x + 0
    view[1] = 8
    assert x.tolist() == [7, 8, 4]
    view[2] = 9
    del view
    assert (x.tolist(), between.tolist()) == ([7, 8, 9], [7, 2, 4])
    assert [other.tolist() for other in others] == [[0, 2, 4]] * len(others)


def test_views_that_live_together_share_their_memory(device):
    x = mx.zeros(2)
    first, second = np.asarray(x), memoryview(x)
    first[0] = 1
    del first
    second[1] = 2
    assert second.tolist() == x.tolist() == [1, 2]


def test_a_view_outlives_the_array_and_is_left_behind_by_an_update(device):
    x = mx.zeros(2)
    view = np.asarray(x)
    view[0] = 1
    x += 10
    view[1] = 2
    assert x.tolist() == [11, 10]
    del x
    assert view.tolist() == [1, 2]


def test_a_view_of_a_broadcast_is_read_only_and_copies_nothing(device):
    row = mx.arange(1024)
    x = mx.broadcast_to(row, (2**30, 1024))
    view = np.asarray(x)
    assert (view.strides, view.flags.writeable) == ((0, 4), False)
    # A GPU's result arrives in pinned memory, which a forked child could not read.
    assert np.shares_memory(view[0], np.asarray(x)[0]) == (device == mx.cpu)
    x[0, 0] = row[0] = 7
    mx.eval(row)
    del x, row
    np.testing.assert_array_equal(view[-1], np.arange(1024))


@pytest.mark.parametrize("is_evaluated", [False, True])
def test_a_broadcast_of_a_pending_array_takes_no_memory_for_its_repeats(device, is_evaluated):
    x = mx.broadcast_to(mx.arange(1024) * 2, (8192, 1024))
    if is_evaluated:
        mx.eval(x)
    view = np.asarray(x)
    assert view.strides == (0, 4)
    np.testing.assert_array_equal(view[-1], np.arange(1024) * 2)


def assigned(row):
    x = mx.broadcast_to(row, (2, 3))
    x[...] = row
    return x


@pytest.mark.parametrize(
    "repeated",
    [
        lambda row: mx.full((2, 3), row),
        lambda row: mx.tile(row, (2, 1)),
        lambda row: mx.repeat(row[None], 2, 0),
        lambda row: mx.meshgrid(row, mx.arange(2))[0],
        lambda row: mx.vmap(lambda _: row)(mx.arange(2)),
        lambda row: mx.array(mx.broadcast_to(row, (2, 3))),
        assigned,
    ],
)
def test_other_arrays_that_repeat_elements_have_writable_views(device, repeated):
    x = repeated(mx.arange(3))
    view = np.asarray(x)
    view[0, 0] = 7
    assert x.tolist() == [[7, 1, 2], [0, 1, 2]]


@pytest.mark.parametrize(
    ("arrange", "strides"),
    [
        (lambda xp, x: x.transpose(2, 0, 1), (4, 48, 16)),
        (lambda xp, x: x[1].T, (4, 16)),
        (lambda xp, x: xp.broadcast_to(x[0].T[:, None], (4, 5, 3)), (4, 0, 16)),
        (lambda xp, x: xp.broadcast_to(x[0, ::-1, 1], (2, 3)), (0, 4)),
        (lambda xp, x: x[:, :2].T, (16, 8, 4)),
        (lambda xp, x: x[::-1], (48, 16, 4)),
    ],
)
def test_a_view_keeps_its_strides_unless_it_has_gaps(device, arrange, strides):
    values = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    x, expected = arrange(mx, mx.array(values)), arrange(np, values)
    view = np.asarray(x)
    assert view.strides == strides
    np.testing.assert_array_equal(view, expected, strict=True)
    # This reader takes no strides.
    assert b"".join([x]) == expected.tobytes()


def test_a_write_through_a_transposed_view_reaches_that_array_alone(device):
    values = np.arange(2400, dtype=np.int32).reshape(2, 30, 40)
    base = mx.array(values)
    x, expected = base.transpose(2, 0, 1), values.transpose(2, 0, 1).copy()
    view = np.asarray(x)
    for place in (3, 0, 1), (1, 1, 2):
        view[place] = expected[place] = -1
        assert x[place].item() == -1
        assert mx.array_equal(x, expected)
    with pytest.raises(TypeError, match="read-write"):
        io.BytesIO(b"1234").readinto(x)
    del view
    io.BytesIO(bytes(4)).readinto(x)
    assert x[0, 0, :2].tolist() == [0, 40]
    np.testing.assert_array_equal(base, values)


@pytest.mark.parametrize("cut", [np.s_[:], np.s_[:, ::2]], ids=["dense", "with gaps"])
def test_only_its_own_writes_count_for_a_view_of_borrowed_memory(cut):
    owner = np.zeros((2, 4), np.float32)[cut]
    x = mx.from_dlpack(owner)
    view = np.asarray(x)
    owner[0, 0] = 5
    assert x.sum().item() == 5
    for _ in range(2):
        assert np.asarray(mx.from_dlpack(np.ones((2, 4), np.float32)[cut])).all()
    view[:] = 1
    assert x.sum().item() == x.size
    assert owner.sum() == 5


def test_a_copy_is_independent_and_may_convert():
    x = mx.zeros(2)
    for duplicate in (np.array(x), x.__array__(copy=True), x.__array__(np.float64)):
        duplicate[0] = 1
    assert x.tolist() == [0, 0]
    x.__array__(copy=False)[0] = 1
    assert x.tolist() == [1, 0]


def test_reading_a_view_does_not_cut_the_gradient(device):
    def loss(x):
        y = x * 3
        assert np.array(y).tolist() == [3, 3]
        view = np.asarray(y)
        return (y * float(view[0])).sum()

    assert mx.grad(loss)(mx.ones(2)).tolist() == [9, 9]


def test_a_failed_array_raises_instead_of_being_exported(device):
    with pytest.raises(IndexError):
        np.array(mx.zeros(2)[mx.array([5])])


def test_one_interrupt_ends_a_conversion_that_waits(run_python):
    run_python("""
        import signal
        import numpy as np

        gate, held = mx.Event(), mx.new_stream(mx.cpu)
        gate.wait(1, held)
        x = mx.add(mx.ones(2), 1, stream=held)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            np.array(x)
        except KeyboardInterrupt:
            gate.signal(1)
        assert np.array(x).tolist() == [2, 2]
    """)


@pytest.mark.parametrize(
    "index",
    [
        3,
        -1,
        (2, 5),
        (2, 5, 1),
        np.s_[4:1:-2],
        np.s_[:, 7],
        np.s_[1, None, ::-3, 2:],
        np.s_[3, [0, 9]],
    ],
    ids=str,
)
def test_a_subscript_sees_what_a_live_view_wrote(device, index):
    x = mx.arange(16 * 16 * 32).reshape(16, 16, 32)
    view = np.asarray(x)
    first, earlier = view.copy(), x[index]
    view[index] *= -1
    assert np.array_equal(x[index], view[index])
    assert np.array_equal(earlier, first[index])
    assert np.array_equal(x + 0, view)


def test_a_subscript_of_an_array_with_a_live_view_copies_only_what_it_reads():
    with mx.stream(mx.cpu):
        x = mx.arange(1 << 20).reshape(1024, 1024)
        view = np.asarray(x)
        view[3] = view[900] = 7
        mx.synchronize()
        before = mx.get_active_memory()
        kept, rows = x[0], [x[3], x[900]]
        mx.eval(kept, rows)
        assert mx.get_active_memory() - before < x.nbytes // 16
        assert [row.sum().item() for row in rows] == [7 * 1024] * 2


@pytest.mark.parametrize("make", [list, np.array, mx.array, lambda rows: mx.array(rows) + 0])
def test_a_gather_from_an_array_with_a_live_view_sees_the_writes_to_its_places(device, make):
    x = mx.arange(1 << 18).reshape(4, 256, 256)
    view = np.asarray(x)
    for written in (np.s_[1, 9], np.s_[2, -1, 5], np.s_[0, 3, 7]):
        view[written] *= -1
        assert np.array_equal(x[:, make([3, -1])], view[:, [3, -1]])
        assert np.array_equal(x[::-2, make([9]), make([7])], view[::-2, [9], [7]])
    with pytest.raises(IndexError):
        mx.eval(x[0, make([256])])


@pytest.mark.parametrize("make", [list, np.array, mx.array])
def test_a_gather_by_known_indices_does_not_look_at_writes_elsewhere(make):
    with mx.stream(mx.cpu):
        x = mx.arange(1 << 20).reshape(1024, 1024)
        view = np.asarray(x)
        earlier = x + 0
        view[900] = 7
        mx.synchronize()
        before = mx.get_active_memory()
        assert x[make([3, -1]), 0].tolist() == [3 << 10, 1023 << 10]
        assert mx.get_active_memory() - before < x.nbytes // 16
        assert (earlier[900, 0].item(), x[make([900]), 0].item()) == (900 << 10, 7)
