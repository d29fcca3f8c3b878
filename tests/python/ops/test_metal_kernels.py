"""Metal kernels on CUDA: the calling convention. Only its errors can be tested without a GPU."""

import re

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import needs_cuda
from metal_cases import INDEX, run


def define(**changes):
    definition = {"name": "test", "input_names": ["x"], "output_names": ["out"], "source": ""}
    return mx.fast.metal_kernel(**{**definition, **changes})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "my kernel"}, "'my kernel' is not a C identifier"),
        ({"output_names": ["x"]}, "two inputs or outputs named 'x'"),
        ({"compile_options": 3}, "must be a dict"),
        ({"compile_options": {"speed": "high"}}, "no compile option 'speed'"),
        ({"compile_options": {"math_mode": "quick"}}, "not 'quick'"),
    ],
)
def test_a_bad_definition_is_refused(changes, message):
    with pytest.raises(ValueError, match=r"^\[metal_kernel\].*" + re.escape(message)):
        define(**changes)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"inputs": []}, ValueError, "input names: 1, not 0"),
        ({"template": [("N", 1.5)]}, TypeError, "dtype, int or bool"),
        ({"threadgroup": (32, 32, 2)}, ValueError, "(32, 32, 2) is too large"),
        ({"grid": (2**30, 2**30, 2**30)}, ValueError, "more than 2147483647 threadgroups"),
        ({}, ValueError, "`test` runs only on a GPU"),
    ],
)
def test_a_bad_call_is_refused_when_it_is_built(changes, error, message):
    kernel = define(source="texture2d<float> never compiled", compile_options={"math_mode": "fast"})
    call = {"inputs": [mx.ones(4)], "output_shapes": [(4,)], "output_dtypes": [mx.float32]}
    launch = {"grid": (4, 1, 1), "threadgroup": (1, 1, 1), "stream": mx.cpu}
    with pytest.raises(error, match=r"^\[metal_kernel\].*" + re.escape(message)):
        kernel(**{**call, **launch, **changes})


@needs_cuda
@pytest.mark.parametrize(
    ("grid", "group"),
    [
        ((64, 4, 2), (32, 2, 1)),
        ((45, 7, 5), (16, 4, 3)),
        ((5, 3, 1), (256, 2, 2)),
        ((2, 140_001, 2), (2, 2, 1)),
        ((3, 2, 70_000), (2, 1, 1)),
        ((3, 3, 250), (2, 2, 100)),
    ],
)
def test_each_thread_of_the_grid_runs_once_and_knows_its_place(grid, group):
    source = """
        uint3 p = thread_position_in_grid;
        auto row = out + 14 * ((p.z * threads_per_grid.y + p.y) * threads_per_grid.x + p.x);
        uint3 facts[] = {threadgroup_position_in_grid, thread_position_in_threadgroup,
                         threads_per_threadgroup,
                         {thread_index_in_threadgroup, thread_index_in_simdgroup,
                          simdgroup_index_in_threadgroup}};
        for (int i = 0; i < 12; ++i) row[i] += facts[i / 3][i % 3];
        row[12] += simdgroups_per_threadgroup;
        row[13] += simd_sum(1);
    """
    count = np.prod(grid)
    out = run(source, {}, (count + 999, 14), mx.uint32, grid=grid, threadgroup=group, init_value=0)

    position = np.indices(grid[::-1]).reshape(3, -1)[::-1].T
    which, within = np.divmod(position, group)
    size = np.minimum(group, grid - which * group)
    index = (within[:, 2] * size[:, 1] + within[:, 1]) * size[:, 0] + within[:, 0]
    threads = size.prod(axis=1)
    lanes = np.minimum(32, threads - index // 32 * 32)
    facts = [which, within, size, index, index % 32, index // 32, (threads + 31) // 32, lanes]
    np.testing.assert_array_equal(out[:count], np.column_stack(facts))
    assert not out[count:].any()


@needs_cuda
@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16, mx.float32, mx.int64, mx.complex64])
def test_templates_headers_and_scalar_inputs(dtype):
    out = run(
        INDEX + "out[i] = IS_DOUBLED ? twice<T>(x[i]) + T(N * step) : T(0);",
        {"x": mx.arange(9).astype(dtype), "step": 2},
        (9,),
        dtype,
        header="template <typename T> METAL_FUNC T twice(T value) { return value + value; }",
        template=[("T", dtype), ("N", 5), ("IS_DOUBLED", True)],
    )
    np.testing.assert_array_equal(out, np.arange(9) * 2 + 10)


@needs_cuda
def test_shapes_and_strides_describe_a_view():
    x = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    source = """
        const constant int64_t* strides = x_strides;
        out[i] = x[elem_to_loc(i, x_shape, strides, x_ndim)] + x_shape[x_ndim - 1];
    """
    view = mx.array(x).transpose(2, 0, 1)[1:, :, ::2]
    out = run(INDEX + source, {"x": view}, view.shape, ensure_row_contiguous=False)
    np.testing.assert_array_equal(out, x.transpose(2, 0, 1)[1:, :, ::2] + 2)


@needs_cuda
@pytest.mark.parametrize("start", [0, 1, 2])
def test_vectors_are_read_from_a_view_that_starts_anywhere(start):
    whole = mx.arange(40.0)
    mx.eval(whole)
    source = "((device float4*)out)[i] = ((const device float4*)x)[i] * 2;"
    out = run(INDEX + source, {"x": whole[start : start + 32]}, (32,), grid=(8, 1, 1))
    np.testing.assert_array_equal(out, np.arange(start, start + 32) * 2)


@needs_cuda
@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.int32, mx.uint8, mx.int64])
def test_atomic_outputs(dtype):
    source = """
        constexpr auto relaxed = memory_order_relaxed;
        atomic_fetch_add_explicit(&out[i % 2], 1, relaxed);
        atomic_fetch_max_explicit(out + 2, i, relaxed);
        atomic_fetch_min_explicit(out + 3, i + 3, relaxed);
        if (i < 4) atomic_fetch_sub_explicit(out + 4, 2, relaxed);
        if (i == 0) atomic_store_explicit(out + 5, 77, relaxed);
        auto seen = atomic_load_explicit(out + 6, relaxed);
        while (!atomic_compare_exchange_weak_explicit(out + 6, &seen, seen + 1, relaxed, relaxed));
    """
    out = run(INDEX + source, {}, (7,), dtype, grid=(101, 1, 1), init_value=9, atomic_outputs=True)
    assert out.tolist() == [60, 59, 100, 3, 1, 77, 110]


@needs_cuda
@pytest.mark.parametrize("count", [1024, 1000, 70])
def test_threadgroup_memory_and_barriers_in_a_last_group_that_is_not_full(count):
    header = """
        inline float total(float value, threadgroup float* sums, uint group, uint groups) {
          value = simd_sum(value);
          if (simd_is_first()) sums[group] = value;
          threadgroup_barrier(mem_flags::mem_threadgroup);
          float sum = 0.0;
          for (uint k = 0; k < groups; ++k) sum += sums[k];
          return sum;
        }
    """
    source = """
        threadgroup float sums[32];
        out[i] = total(x[i], sums, simdgroup_index_in_threadgroup, simdgroups_per_threadgroup);
    """
    x = np.arange(1024 + count, dtype=np.float32)
    out = run(INDEX + source, {"x": x}, x.shape, header=header, threadgroup=(1024, 1, 1))
    np.testing.assert_array_equal(out, np.repeat([x[:1024].sum(), x[1024:].sum()], [1024, count]))


@needs_cuda
def test_a_kernel_that_wants_many_registers_still_runs_in_the_largest_threadgroup():
    source = """
        float held[96];
        #pragma clang loop unroll(full)
        for (int k = 0; k < 96; ++k) held[k] = x[i + k];
        for (int round = 0; round < rounds; ++round) {
          #pragma clang loop unroll(full)
          for (int k = 0; k < 96; ++k) held[k] += held[(k + 1) % 96];
        }
        out[i] = held[0];
    """
    x = np.arange(1200, dtype=np.float32)
    out = run(INDEX + source, {"x": x, "rounds": 1}, (1024,), threadgroup=(1024, 1, 1))
    np.testing.assert_array_equal(out, x[:1024] + x[1:1025])


@needs_cuda
def test_a_pragma_keeps_a_product_and_a_sum_apart():
    x = np.array([1 + 2.0**-12, -1 - 2.0**-11], np.float32)
    source = "{\n#pragma STDC FP_CONTRACT OFF\nout[0] = x[0] * x[0] + x[1]; }"
    assert run(source, {"x": x}, (1,)).tolist() == [0]


@needs_cuda
def test_what_is_not_supported_is_named_with_its_line():
    with pytest.raises(RuntimeError, match=r"(?s)metal_kernel.*source\(2\).*texture2d"):
        run("out[0] = 1;\ntexture2d<float> picture;", {}, (1,))
