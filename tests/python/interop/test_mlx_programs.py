"""Small habits of programs that are written for MLX."""

import time

import mlx_like.core as mx
import numpy as np
import pytest

import mlx_like.nn as nn

VALUES = np.float32([[1, 3, 0], [2, 5, 4]])


@pytest.mark.parametrize("name", "all any max mean min prod std sum var".split())
def test_the_reductions_of_numpy_take_our_arrays(name):
    reduce, x = getattr(np, name), mx.array(VALUES)
    for options in ({}, {"axis": 1, "keepdims": True}):
        np.testing.assert_allclose(reduce(x, **options), reduce(VALUES, **options), rtol=1e-6)
    out = np.empty(3, reduce(VALUES).dtype)
    assert reduce(x, axis=0, out=out) is out
    np.testing.assert_array_equal(out, reduce(VALUES, axis=0))


def test_numpy_computes_a_reduction_in_its_own_dtype():
    assert np.any(np.float32(2) < mx.array([1.0, 3.0]))
    assert np.sum(mx.array([2**30] * 4), dtype=np.int64) == 2**32
    assert np.var(mx.array([1.0, 3.0]), dtype=np.float64, ddof=1) == 2


class Pair(tuple):
    def __new__(cls, first, second):
        pair = super().__new__(cls, (first, second))
        pair.label = "kept"
        return pair


@pytest.mark.parametrize("transform", [mx.vmap, mx.compile, mx.checkpoint])
def test_a_transform_keeps_a_subclass_of_tuple(transform):
    def swapped(pair):
        assert (type(pair), pair.label) == (Pair, "kept")
        return Pair(pair[1], pair[0])

    result = transform(swapped)(Pair(mx.ones(2), mx.zeros(2)))
    assert (type(result), result.label, result[0].tolist()) == (Pair, "kept", [0, 0])


def test_a_gradient_keeps_a_subclass_of_tuple_also_one_written_in_c():
    assert type(mx.grad(lambda p: p[0] * p[1])(Pair(mx.array(2.0), mx.array(3.0)))) is Pair
    assert type(mx.compile(lambda x: (x, time.gmtime(0)))(mx.ones(1))[1]) is time.struct_time


def test_a_shapeless_recording_of_a_mapped_product_serves_any_extents():
    calls = []
    product = mx.compile(mx.vmap(lambda a, b: calls.append(1) or a @ b), shapeless=True)
    for batch, rows in [(2, 3), (2, 5), (4, 7)]:
        result = product(mx.ones((batch, rows, 4)), mx.ones((batch, 4, 2)))
        np.testing.assert_array_equal(result, np.full((batch, rows, 2), 4))
    assert len(calls) == 1


@pytest.mark.parametrize(
    "function", [mx.mean, mx.var, lambda v: mx.ones(2), lambda v: v[mx.array([0])], mx.cumsum]
)
def test_a_shapeless_recording_of_a_mapped_function_keeps_no_count(function):
    compiled = mx.compile(mx.vmap(function), shapeless=True)
    for x in (mx.arange(6.0).reshape(2, 3), mx.arange(20.0).reshape(4, 5)):
        np.testing.assert_allclose(compiled(x), mx.vmap(function)(x), rtol=1e-6, strict=True)


@pytest.mark.parametrize("argument", [0, 1], ids=["weights", "scales"])
def test_the_codes_of_a_quantized_product_have_no_gradient(argument):
    def loss(w, scales):
        return mx.quantized_matmul(mx.ones((1, 32)), w, scales, mode="mxfp8").sum()

    with pytest.raises(ValueError, match="no derivative with respect to"):
        mx.grad(loss, argument)(*mx.quantize(mx.ones((4, 32)), mode="mxfp8"))


def test_codes_that_only_pass_through_a_checkpoint_need_no_gradient():
    parts = mx.quantize(mx.ones((4, 32)), mode="mxfp8")
    product = mx.checkpoint(lambda x, *parts: mx.quantized_matmul(x, *parts, mode="mxfp8"))
    assert mx.grad(lambda x: product(x, *parts).sum())(mx.ones(32)).tolist() == [4] * 32


def test_a_dtype_has_the_name_of_mlx_once_we_stand_in_for_it(run_python):
    done = run_python("import mlx_like.compat as c; print(mx.int16); c.install(); print(mx.int16)")
    assert done.stdout.split() == ["mlx_like.core.int16", "mlx.core.int16"]


def test_complex128_narrows_on_its_way_through_dlpack():
    values = (np.arange(6).reshape(2, 3) * (2 - 5j)).T
    np.testing.assert_array_equal(mx.from_dlpack(values), values.astype(np.complex64), strict=True)
    assert mx.from_dlpack(np.array(1j)).tolist() == 1j
    with pytest.raises(BufferError, match="complex128"):
        mx.from_dlpack(values, copy=False)


def test_a_wide_step_makes_a_range_wide():
    assert mx.arange(1, 9, 3 * 10**9).dtype == mx.int64


def test_an_empty_index_array_may_have_any_dtype():
    none = mx.array([])
    assert mx.put_along_axis(mx.zeros(0), none, mx.array(8.0), 0).tolist() == []
    assert mx.take(mx.ones(3), none).tolist() == mx.ones(3)[none].tolist() == []


def test_a_child_may_be_named_like_a_property_that_cannot_be_read():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = [nn.Linear(1, 1)]

        @property
        def layers(self):
            return self.model.layers

    model = Model()
    assert list(model.parameters()) == ["layers"]
    assert model.layers is model["layers"]
    with pytest.raises(AttributeError, match="would hide this member"):
        model.state = mx.ones(1)


@pytest.mark.parametrize("mask", [VALUES > 2, VALUES < 0, np.array([False, True]), np.array(True)])
def test_a_mask_reads_as_in_numpy(device, mask):
    np.testing.assert_array_equal(mx.array(VALUES)[mx.array(mask)], VALUES[mask], strict=True)


def test_a_read_through_a_mask_has_a_gradient_but_cannot_be_recorded():
    x = mx.array(VALUES)
    np.testing.assert_array_equal(mx.grad(lambda x: x[x > 2].sum())(x), VALUES > 2)
    with pytest.raises(ValueError, match="compile"):
        mx.compile(lambda x: x[x > 2])(x)
    with pytest.raises(IndexError, match="does not match the leading axes"):
        x[mx.array([True] * 3)]


def test_the_memory_limit_and_the_size_of_buffers_can_be_asked_for(device):
    limit = mx.get_memory_limit()
    assert mx.set_memory_limit(limit) == limit
    x = mx.arange(2**16) + 1
    with pytest.raises(ValueError, match="eval"):
        mx.get_array_buffer_size(x)
    tree = {"whole": x, "views": [x[:2], x.T], "other": "text"}
    mx.eval(tree)
    assert mx.get_array_buffer_size(tree) == mx.get_array_buffer_size(x) >= x.nbytes


def test_the_architectures_are_those_of_the_gpus():
    gpus = [mx.Device(mx.gpu, index) for index in range(mx.device_count(mx.gpu))]
    assert mx.cuda.get_arch_list() == sorted({mx.device_info(g)["architecture"] for g in gpus})
