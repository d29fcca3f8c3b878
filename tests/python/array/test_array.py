"""The array class, dtypes, and how calls are matched to signatures."""

import copy
import gc
import inspect
import operator
import pickle
import subprocess
import sys
import weakref

import mlx_like.core as mx
import numpy as np
import pytest

DTYPES = [value for value in vars(mx).values() if isinstance(value, mx.Dtype)]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (True, mx.bool_),
        (-(2**31), mx.int32),
        (2**31, mx.int64),
        (2**64 - 1, mx.uint64),
        (0.5, mx.float32),
        (1 - 2j, mx.complex64),
        ([], mx.float32),
        ([[], []], mx.float32),
        ([True, 2], mx.int32),
        ([[1], [2**40]], mx.int64),
        ([1, 2**63], mx.uint64),
        ([-1, 2**63], mx.float32),
        ([1, 2.5], mx.float32),
        ([True, 1.5, 1j], mx.complex64),
    ],
)
def test_python_values_get_the_default_dtypes(value, dtype):
    x = mx.array(value)
    assert (x.dtype, x.shape, x.tolist()) == (dtype, np.shape(value), value)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_survives_lists_and_pickle(dtype):
    x = mx.array(((0, 1), (1, 0)), dtype)
    assert (x.itemsize, x.nbytes, x.size, x.ndim) == (dtype.size, 4 * dtype.size, 4, 2)
    restored = pickle.loads(pickle.dumps(x))
    assert restored.dtype is dtype
    assert restored.tolist() == [[0, 1], [1, 0]]


def test_a_dtype_converts_as_a_cast_does():
    assert mx.array([300, -1], mx.uint8).tolist() == [44, 255]
    assert mx.array(-1.7, mx.int32).item() == -1
    assert mx.array(0.1, mx.float64).item() == 0.1
    assert mx.array(2**70, mx.float64).item() == 2.0**70
    with pytest.raises(ValueError, match="does not fit in int64"):
        mx.array([2**70], mx.int64)


def test_lists_may_hold_arrays(device):
    x = mx.array([mx.arange(2), [0.5, mx.array(7)], np.ones(2, np.int8)])
    assert (x.dtype, x.tolist()) == (mx.float32, [[0, 1], [0.5, 7], [1, 1]])


@pytest.mark.parametrize("value", [[[1], [1, 2]], [1, [2]], [[1], 2], [[], [1]], [[], 1]])
def test_ragged_lists_are_refused(value):
    with pytest.raises(ValueError, match=r"\[array\].*ragged"):
        mx.array(value)


@pytest.mark.parametrize("first", [[], [mx.array(1)]])
def test_a_list_that_holds_itself_is_refused(first):
    endless = list(first)
    endless.append(endless)
    with pytest.raises(ValueError, match=r"\[array\]"):
        mx.array(endless)


@pytest.mark.parametrize("value", [None, "1", [1, None], {1: 2}])
def test_other_objects_are_refused(value):
    with pytest.raises(TypeError, match=r"\[array\]"):
        mx.array(value)


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: mx.array(True), "array(True, dtype=bool)"),
        (lambda: mx.array([1 - 0.5j]), "array([1-0.5j], dtype=complex64)"),
        (lambda: mx.array([1 / 3, 1e10, -mx.inf]), "array([0.333333, 1e+10, -inf], dtype=float32)"),
        (lambda: mx.zeros((0, 3)), "array([], dtype=float32)"),
        (lambda: mx.arange(2000), "array([0, 1, 2, ..., 1997, 1998, 1999], dtype=int32)"),
        (lambda: mx.eye(2, dtype=mx.int8), "array([[1, 0],\n       [0, 1]], dtype=int8)"),
    ],
)
def test_repr(make, text):
    assert repr(make()) == text


def test_one_element_converts_to_python_numbers():
    x = mx.array(2.5)
    assert (bool(x), int(x), float(x), complex(x)) == (True, 2, 2.5, 2.5 + 0j)
    assert (f"{x}", f"{x:.2f}", f"{x[None]}") == ("2.5", "2.50", repr(x[None]))
    assert bytes(mx.array(3, mx.uint16)) == b"\3\0"
    assert "abc"[mx.array(1)] == "b"
    with pytest.raises(TypeError, match="rank 0"):
        operator.index(x)
    with pytest.raises(ValueError, match=r"\[bool\].*\(2,\)"):
        bool(mx.ones(2))


def test_iteration_walks_the_first_axis(device):
    x = mx.arange(6).reshape(3, 2)
    assert len(x) == 3
    assert [row.tolist() for row in x] == x.tolist()
    assert [row.tolist() for row in reversed(x)] == x.tolist()[::-1]
    for use in (len, iter):
        with pytest.raises(TypeError, match="rank 0"):
            use(mx.array(1))


ARITHMETIC = ["add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]


@pytest.mark.parametrize("name", [*ARITHMETIC, "truediv", "lt", "le", "eq", "ne", "gt", "ge"])
def test_operators_take_an_operand_on_either_side(device, name):
    op = getattr(operator, f"__{name}__")
    a, b = np.array([1, 2, 4], np.int32), np.array([4, 2, 1], np.int32)
    x, y = mx.array(a), mx.array(b)
    assert op(x, y).tolist() == op(x, b).tolist() == op(a, b).tolist()
    assert op(x, 2).tolist() == op(a, 2).tolist()
    assert op(2, x).tolist() == op(2, a).tolist()


@pytest.mark.parametrize("name", ARITHMETIC)
def test_an_in_place_operator_reaches_aliases_and_nothing_else(device, name):
    x = mx.array([1, 2, 4])
    alias, earlier = x, [x[:], copy.copy(x), copy.deepcopy(x), mx.array(x), x + 0]
    assert getattr(operator, f"__i{name}__")(x, 3) is alias
    assert alias.tolist() == [getattr(operator, f"__{name}__")(v, 3) for v in (1, 2, 4)]
    assert [e.tolist() for e in earlier] == [[1, 2, 4]] * len(earlier)


def test_in_place_operators_may_change_dtype_and_shape_but_not_by_division():
    x = mx.array([1, 2])
    with pytest.raises(ValueError, match=r"\[divide\]"):
        x /= 2
    x += mx.ones((3, 1))
    assert (x.dtype, x.shape) == (mx.float32, (3, 2))


def test_scalars_are_weak_and_must_fit():
    half, byte = mx.ones(1, mx.float16), mx.ones(1, mx.uint8)
    assert (half * 2.5).dtype == (2**70 * half).dtype == mx.maximum(1, half).dtype == mx.float16
    assert ((byte + 254).dtype, (byte * 0.5).dtype) == (mx.uint8, mx.float32)
    assert (half * mx.array(2.5)).dtype == mx.float32
    assert (mx.zeros(1, mx.uint64) + (2**64 - 1)).item() == 2**64 - 1
    for outside in (256, -1, 2**64):
        with pytest.raises(ValueError, match=r"\[add\].*uint8"):
            byte + outside


def test_an_unknown_operand_gets_its_own_turn():
    class Other:
        def __radd__(self, _):
            return "other"

    x = mx.ones(1)
    assert x + Other() == "other"
    assert operator.eq(x, None) is False
    with pytest.raises(TypeError, match=r"\[equal\].*list"):
        operator.eq(x, [1])


def test_arrays_can_be_subclassed_hashed_and_weakly_referenced():
    class Tagged(mx.array):
        def __init__(self, value, tag):
            super().__init__(value)
            self.tag = tag

    x = Tagged([1, 2], "t")
    assert (x.tag, (x + x).tolist(), (1 - x).tolist(), x.sum().item()) == ("t", [2, 4], [0, -1], 3)
    assert {x: 1}[x] == 1
    reference = weakref.ref(mx.ones(1))
    assert reference() is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: mx.sum(), "`a` is missing"),
        (lambda x: mx.sum(a=x), "`a` must be passed by position"),
        (lambda x: mx.sum(x, 0, False, mx.cpu), "4 positional arguments are too many"),
        (lambda x: x.sum(0, axis=0), "`axis` is given twice"),
        (lambda x: x.sum(dim=0), "no parameter `dim`"),
        (lambda x: x.sum(0.5), "`axis` must be an int or a sequence of ints, not float"),
        (lambda x: x.sum(stream="cpu"), "`stream` must be a Stream"),
    ],
)
def test_a_wrong_call_names_the_op_and_the_parameter(call, message):
    with pytest.raises(TypeError, match=rf"^\[sum\] .*{message}"):
        call(mx.ones(2))


def test_functions_behave_as_builtins_do():
    class Layer:
        activation = mx.tanh

    assert Layer().activation(0).item() == 0
    assert pickle.loads(pickle.dumps(mx.fast.rms_norm)) is mx.fast.rms_norm
    assert copy.deepcopy(mx.tanh) is mx.tanh
    assert str(inspect.signature(mx.sum)) == "(a, /, axis=None, keepdims=False, *, stream=None)"
    assert str(inspect.signature(mx.ones(1).reshape)) == "(*shape, stream=None)"


@pytest.mark.parametrize("name", ["float16", "float32", "float64", "complex64"])
def test_finfo_agrees_with_numpy(name):
    ours, theirs = mx.finfo(getattr(mx, name)), np.finfo(name)
    for field in ("min", "max", "eps", "smallest_normal", "bits"):
        assert getattr(ours, field) == float(getattr(theirs, field))


@pytest.mark.parametrize("name", ["int8", "uint8", "int32", "int64", "uint64"])
def test_iinfo_agrees_with_numpy(name):
    ours, theirs = mx.iinfo(getattr(mx, name)), np.iinfo(name)
    assert (ours.min, ours.max, ours.bits) == (theirs.min, theirs.max, theirs.bits)


def test_dtype_categories_agree_with_numpy():
    names = [*mx.DtypeCategory.__members__, "bool_", "uint8", "int64", "float16", "complex64"]
    for narrow in names:
        for wide in names:
            expected = np.issubdtype(getattr(np, narrow), getattr(np, wide))
            assert mx.issubdtype(getattr(mx, narrow), getattr(mx, wide)) == expected, (narrow, wide)


def test_a_device_equals_and_hashes_as_its_type():
    assert {mx.cpu: 1}[mx.Device(mx.cpu)] == 1
    assert mx.Device(mx.gpu, 1) != mx.gpu
    assert copy.deepcopy(mx.Device(mx.gpu, 1)) == mx.Device(mx.gpu, 1)


def test_a_model_keeps_its_class_under_grad_and_is_collected_with_its_gradient():
    class Model(dict):
        def loss(self, model):
            assert isinstance(model, Model)
            return (model["w"] * 3).sum()

    model = Model(w=mx.ones(2))
    model.gradient = mx.grad(model.loss)
    assert model.gradient(model)["w"].tolist() == [3, 3]
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_a_tree_that_holds_itself_is_a_recursion_error():
    tree = {}
    tree["self"] = tree
    with pytest.raises(RecursionError):
        mx.eval(tree)


def test_importing_loads_neither_numpy_nor_a_plugin(run_python):
    run_python("""
        import sys
        import mlx_like.core.fast, mlx_like.core.cuda
        from mlx_like.core.random import uniform
        assert uniform is mx.random.uniform and not mx.metal.is_available()
        maps = open("/proc/self/maps").read()
        assert "libmlx_like.so" in maps and "libmlx_like_" not in maps
        assert (mx.array([1]) + 1).tolist() == [2]
        assert "numpy" not in sys.modules
    """)


def test_exit_functions_still_compute_while_daemon_threads_wait_and_trace():
    program = """if True:
        import atexit, threading
        atexit.register(lambda: print((mx.ones(1) + 1).item()))
        import mlx_like.core as mx

        def endless(x):
            tracing.set()
            while True:
                mx.eval(x * 2)

        tracing = threading.Event()
        threading.Thread(target=mx.Event().synchronize, daemon=True).start()
        threading.Thread(target=mx.grad(endless), args=[mx.ones(1)], daemon=True).start()
        tracing.wait()
    """
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=120, check=False
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "2.0\n", "")


def test_the_package_describes_the_machine():
    text = subprocess.check_output([sys.executable, "-m", "mlx_like"], text=True, timeout=120)
    assert text.startswith(f"mlx_like {mx.__version__}\n")
    assert "\ncpu 0\n" in text
    assert ("\ngpu 0\n" if mx.cuda.is_available() else "\nno GPU: ") in text
