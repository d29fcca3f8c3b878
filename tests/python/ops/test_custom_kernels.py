"""Users' own CUDA kernels. Only the arguments' errors can be tested without a real GPU."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import HAS_CUDA, needs_cuda

INDEX = "const int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
DTYPES = [
    *(mx.bool_, mx.uint8, mx.uint16, mx.uint32, mx.uint64, mx.int8, mx.int16, mx.int32, mx.int64),
    *(mx.float16, mx.bfloat16, mx.float32, mx.float64, mx.complex64),
]


def kernel_of(source, **options):
    return mx.fast.cuda_kernel("test", ["x"], ["out"], source, **options)


def launch(x):
    """A thread for each element, and an output like the input."""
    return {
        "inputs": [x],
        "output_shapes": [x.shape],
        "output_dtypes": [x.dtype],
        "grid": (x.size, 1, 1),
        "threadgroup": (256, 1, 1),
    }


def call(kernel, x, **options):
    return kernel(**{**launch(x), **options})[0]


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "my kernel"}, "kernel's name 'my kernel' is not a C identifier"),
        ({"name": 'a"\n#line 7 "b'}, "is not a C identifier"),
        ({"name": ""}, "is not a C identifier"),
        ({"input_names": ["x, float* y"]}, "input name 'x, float* y' is not a C identifier"),
        ({"input_names": ["x\0"]}, "is not a C identifier"),
        ({"output_names": ["2nd"]}, "output name '2nd' is not a C identifier"),
        ({"output_names": ["x"]}, "two inputs or outputs named 'x'"),
        ({"output_names": []}, "no output names"),
        ({"source": "a\0b"}, "null character"),
        ({"shared_memory": -1}, "cannot be -1"),
    ],
)
def test_a_bad_definition_is_refused(changes, message):
    definition = {"name": "test", "input_names": ["x"], "output_names": ["out"], "source": ""}
    with pytest.raises(ValueError, match=r"(?s)^\[cuda_kernel\].*" + re.escape(message)):
        mx.fast.cuda_kernel(**{**definition, **changes})


def test_a_string_is_not_a_list_of_names():
    with pytest.raises(TypeError, match="`input_names` must be a sequence of strs"):
        mx.fast.cuda_kernel("test", "xy", ["out"], "")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"inputs": []}, ValueError, "input names: 1, not 0"),
        ({"output_shapes": [(1,), (2,)]}, ValueError, "has 2 and `output_dtypes` has 1"),
        ({"output_shapes": [(), ()], "output_dtypes": [mx.int8] * 2}, ValueError, "1, not 2"),
        ({"output_shapes": [(-1,)]}, ValueError, "(-1,)"),
        ({"output_shapes": (4,)}, TypeError, "a sequence of shapes"),
        ({"grid": (4, -1, 1)}, ValueError, "(4, -1, 1) has a negative count"),
        ({"grid": (4, 1)}, ValueError, "three counts"),
        ({"grid": (2**31, 1, 1)}, ValueError, "`grid` must be between"),
        ({"grid": (1, 65536, 1)}, ValueError, "65536 threadgroups of (256, 1, 1) along y"),
        ({"threadgroup": (0, 1, 1)}, ValueError, "at least one thread"),
        ({"threadgroup": (32, 32, 2)}, ValueError, "(32, 32, 2) is too large"),
        ({"threadgroup": (1, 1, 65)}, ValueError, "64 along z"),
        ({"template": [("T>", mx.int8)]}, ValueError, "template name 'T>' is not a C identifier"),
        ({"template": [("N", 1), ("N", 2)]}, ValueError, "'N' is already in use"),
        ({"template": [("out", 1)]}, ValueError, "'out' is already in use"),
        ({"template": [("N", 1, 2)]}, ValueError, "a name and a value"),
        ({"template": [("N", 1.5)]}, TypeError, "dtype, int or bool"),
        ({"template": [("T", "float")]}, TypeError, "`template` must be"),
        ({}, ValueError, "`test` runs only on a GPU"),
    ],
)
def test_a_bad_call_is_refused_when_it_is_built(changes, error, message):
    with pytest.raises(error, match=r"^\[cuda_kernel\].*" + re.escape(message)):
        call(kernel_of(""), mx.array(ramp(4)), stream=mx.cpu, **changes)


def test_an_extent_that_an_int_cannot_hold_is_refused():
    x = mx.broadcast_to(mx.array(0), (2**31,))
    with pytest.raises(ValueError, match="x_shape holds ints"):
        call(kernel_of("x_shape;"), x, grid=(1, 1, 1))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"name": "a b"}, ValueError, "not a C identifier"),
        ({"compiled_source": "text"}, TypeError, "must be bytes"),
        ({"scalars": ["1"]}, TypeError, "bools, ints and floats"),
        ({"scalars": [2**31]}, ValueError, "`scalars` must be between"),
        ({"output_dtypes": []}, ValueError, "`output_dtypes` has 0"),
        ({"threadgroup": (2048, 1, 1)}, ValueError, "too large"),
        ({"shared_memory": -4}, ValueError, "cannot be -4"),
        ({}, ValueError, "`affine` runs only on a GPU"),
    ],
)
def test_a_bad_precompiled_call_is_refused_when_it_is_built(changes, error, message):
    with pytest.raises(error, match=r"^\[precompiled_cuda_kernel\].*" + re.escape(message)):
        affine(mx.array(ramp(4)), stream=mx.cpu, **changes)


def test_verbose_prints_the_generated_source(capfd):
    template = [("T", mx.int8), ("N", -3), ("B", True)]
    x = mx.array(ramp(4), mx.float16)
    with pytest.raises(ValueError, match="runs only on a GPU"):
        call(kernel_of("out[0] = x_ndim;"), x, template=template, verbose=True, stream=mx.cpu)
    printed = capfd.readouterr().out
    assert "template <typename T, int N, bool B>" in printed
    assert "int8_t, -3, true" in printed
    assert "const __half* x" in printed
    assert "out[0] = x_ndim;" in printed


@needs_cuda
def test_a_kernel_takes_part_in_a_graph_across_devices():
    kernel = kernel_of(
        "auto i = cooperative_groups::this_grid().thread_rank();\n"
        "T value = x[i];\n"
        "out[i] = NEGATE ? -exp(value) * N : exp(value) * N;"
    )
    values = ramp(32, 16) / 512
    x = mx.add(mx.array(values), 1, stream=mx.cpu).astype(mx.float16)
    y = call(kernel, x, template=[("T", mx.float32), ("N", 3), ("NEGATE", True)])
    result = mx.negative(y, stream=mx.cpu)
    np.testing.assert_allclose(np.array(result), 3 * np.exp(values + 1), rtol=2e-3)


@needs_cuda
def test_the_grid_counts_threads_and_is_covered_by_whole_blocks():
    kernel = kernel_of(
        "out[0] = gridDim.x; out[1] = gridDim.y; out[2] = gridDim.z;"
        "out[3] = blockDim.x; out[4] = blockDim.y; out[5] = blockDim.z;"
    )
    x = mx.array([0] * 6)
    assert call(kernel, x, grid=(100, 3, 8), threadgroup=(32, 4, 2)).tolist() == [4, 1, 4, 32, 3, 2]


@needs_cuda
@pytest.mark.parametrize(
    "view",
    [lambda x: x.T, lambda x: x[1:, ::2], lambda x: x[::-1, ::-1], lambda x: x[2, 3]],
    ids=["transposed", "sliced", "reversed", "scalar"],
)
def test_a_view_is_read_in_place_or_made_contiguous(view):
    strided = kernel_of(
        INDEX + "out[i] = x[elem_to_loc(i, x_shape.data(), x_strides.data(), x_ndim)];",
        ensure_row_contiguous=False,
    )
    plain = kernel_of(INDEX + "out[i] = x[i];")
    values = ramp(6, 8)
    base = mx.array(values) + 0
    mx.eval(base)
    for kernel in (strided, plain):
        np.testing.assert_array_equal(np.array(call(kernel, view(base))), view(values))


@needs_cuda
def test_several_inputs_give_several_outputs():
    source = INDEX + "total[i] = a[i] + b[i]; if (i < 3) dims[i] = i < 2 ? a_shape[i] : a_ndim;"
    kernel = mx.fast.cuda_kernel("both", ["a", "b"], ["dims", "none", "total"], source)
    dims, none, total = kernel(
        inputs=[mx.array(ramp(2, 5)), mx.arange(10)],
        output_shapes=[(3,), (0, 2), (10,)],
        output_dtypes=[mx.int8, mx.float32, mx.float64],
        grid=(10, 1, 1),
        threadgroup=(32, 1, 1),
    )
    assert total.tolist() == list(range(0, 20, 2))
    assert dims.tolist() == [2, 5, 2]
    assert np.array(none).shape == (0, 2)


@needs_cuda
@pytest.mark.parametrize("value", [0, 3, 2.5])
def test_init_value_fills_every_dtype_even_with_an_empty_grid(value):
    names = [f"out{i}" for i in range(len(DTYPES))]
    outputs = mx.fast.cuda_kernel("unused", [], names, "this is never compiled")(
        inputs=[],
        output_shapes=[(70_001,)] * len(DTYPES),
        output_dtypes=DTYPES,
        grid=(0, 1, 1),
        threadgroup=(1, 1, 1),
        init_value=value,
    )
    with mx.stream(mx.cpu):
        for output, dtype in zip(outputs, DTYPES, strict=True):
            assert output.dtype == dtype
            assert mx.all(output == mx.array(value).astype(dtype)).item(), output


@needs_cuda
def test_init_value_comes_before_the_kernel():
    kernel = kernel_of(INDEX + "atomicAdd(out + i % 2, x[i]);")
    y = call(kernel, mx.array([1, 2] * 512), output_shapes=[(3,)], init_value=-5)
    assert y.tolist() == [507, 1019, -5]


@needs_cuda
def test_empty_outputs_launch_nothing():
    y = call(kernel_of("this is never compiled"), mx.array(ramp(4)), output_shapes=[(0,)])
    assert y.tolist() == []


@needs_cuda
def test_two_kernels_of_one_name_each_run_their_own_source():
    x = mx.array([10])
    results = [call(kernel_of(f"out[0] = x[0] + {n};"), x) for n in (1, 2, 1)]
    results += [call(kernel_of("out[0] = K;", header=f"#define K {n}"), x) for n in (3, 4)]
    results += [call(kernel_of("out[0] = K;"), x, template=[("K", n)]) for n in (5, 6)]
    assert [y.item() for y in results] == [11, 12, 11, 3, 4, 5, 6]


@needs_cuda
def test_a_kernel_compiles_when_it_first_runs_and_once_only(run_python, monkeypatch, tmp_path):
    monkeypatch.setenv("MLX_LIKE_CACHE_DIR", str(tmp_path))
    program = """
        def build(size):
            kernel = mx.fast.cuda_kernel("count", [], ["out"], "out[threadIdx.x] = blockDim.x;")
            return kernel(inputs=[], output_shapes=[(size,)], output_dtypes=[mx.int32],
                          grid=(size, 1, 1), threadgroup=(32, 1, 1))[0]

        def compilations():
            mx.synchronize()
            return mx.counters()["compilations"]

        first = build(2)
        print(compilations(), first.is_ready(), first.tolist(), compilations())
        print(build(3).tolist(), compilations())
    """
    assert run_python(program).stdout == "0 False [2, 2] 1\n[3, 3, 3] 1\n"
    assert run_python(program).stdout == "0 False [2, 2] 0\n[3, 3, 3] 0\n"


@needs_cuda
def test_a_compile_error_reaches_the_reader_and_quotes_the_line():
    x = mx.array([1])
    broken = call(kernel_of("int i = 0;\nout[i] = no_such_name;"), x)
    dependent = mx.add(broken, 1, stream=mx.cpu)
    for result in (dependent, broken):
        with pytest.raises(RuntimeError, match=r"(?s)`test`.*source\(2\).*out\[i\] = no_such_name"):
            mx.eval(result)
    assert call(kernel_of("out[0] = x[0] + 1;"), x).item() == 2


REVERSE = """
    extern __shared__ int staged[];
    for (int i = threadIdx.x; i < x_shape[0]; i += blockDim.x) staged[i] = x[i];
    __syncthreads();
    for (int i = threadIdx.x; i < x_shape[0]; i += blockDim.x) out[i] = staged[x_shape[0] - 1 - i];
"""


@needs_cuda
def test_dynamic_shared_memory_may_exceed_48_kib():
    for kib in (1, 96, 48, 64):
        values = np.arange(kib * 256, dtype=np.int32)
        kernel = kernel_of(REVERSE, shared_memory=values.nbytes)
        y = call(kernel, mx.array(values), grid=(256, 1, 1))
        np.testing.assert_array_equal(np.array(y), values[::-1])


@needs_cuda
def test_too_much_shared_memory_is_refused():
    x = mx.array([1])
    with pytest.raises(ValueError, match="1048576 bytes, and a block on GPU") as refusal:
        call(kernel_of(REVERSE, shared_memory=2**20), x)
    limit = int(re.search(r"(\d+) at most", str(refusal.value))[1])
    source = "__shared__ volatile int fixed[256]; fixed[x[0]] = 1; out[0] = fixed[1];"
    y = call(kernel_of(source, shared_memory=limit), x)
    with pytest.raises(ValueError, match="bytes of static shared memory"):
        mx.eval(y)


# out[i] = x[i] * scale + (add ? offset : 0), in one block.
AFFINE_PTX = b"""
.version 8.0
.target sm_80
.address_size 64
.visible .entry affine(.param .u64 x, .param .u64 out, .param .u8 shift, .param .f32 scale,
                       .param .s32 offset) {
  .reg .b64 %from, %to, %at;
  .reg .b32 %i, %flag, %whole;
  .reg .f32 %value, %factor, %term;
  ld.param.u64 %from, [x];
  ld.param.u64 %to, [out];
  ld.param.u8 %flag, [shift];
  ld.param.f32 %factor, [scale];
  ld.param.s32 %whole, [offset];
  mov.u32 %i, %tid.x;
  mul.wide.u32 %at, %i, 4;
  add.u64 %from, %from, %at;
  add.u64 %to, %to, %at;
  mul.lo.s32 %whole, %whole, %flag;
  cvt.rn.f32.s32 %term, %whole;
  ld.f32 %value, [%from];
  fma.rn.f32 %value, %value, %factor, %term;
  st.f32 [%to], %value;
  ret;
}
"""


def affine(x, **changes):
    arguments = {"name": "affine", "compiled_source": AFFINE_PTX, "scalars": [True, 0.5, -3]}
    return mx.fast.precompiled_cuda_kernel(**{**launch(x), **arguments, **changes})[0]


@needs_cuda
@pytest.mark.parametrize("form", ["ptx", "cubin", "fatbin"])
def test_a_precompiled_kernel_gets_inputs_then_outputs_then_scalars(form, tmp_path):
    (tmp_path / "affine.ptx").write_bytes(AFFINE_PTX)
    if form != "ptx":
        if not shutil.which("nvcc"):
            pytest.skip("nvcc is not on PATH")
        target = f"-arch={mx.device_info(mx.gpu)['architecture']}"
        command = ["nvcc", f"--{form}", target, "affine.ptx", "-o", f"affine.{form}"]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=120)
    image = (tmp_path / f"affine.{form}").read_bytes()
    x = mx.array(ramp(4))
    assert affine(x, compiled_source=image).tolist() == [-3, -2.5, -2, -1.5]
    y = affine(x[::-1], compiled_source=image, scalars=[False, 2.0, 9], ensure_row_contiguous=True)
    assert y.tolist() == [6, 4, 2, 0]


@needs_cuda
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"scalars": [True, 0.5]}, ValueError, "`affine` has 5 parameters, but .* are 4"),
        ({"scalars": [1, 0.5, 1]}, ValueError, "Parameter 2 of `affine` has 1 bytes"),
        ({"name": "absent"}, RuntimeError, "`absent` cannot be loaded.*NOT_FOUND"),
        ({"compiled_source": AFFINE_PTX[:-20]}, RuntimeError, "cannot be loaded.*INVALID_PTX"),
    ],
)
def test_a_precompiled_kernel_that_does_not_fit_fails_alone(changes, error, message):
    x = mx.array(ramp(2))
    y = affine(x, **changes)
    with pytest.raises(error, match=message):
        mx.eval(y)
    assert affine(x).tolist() == [-3, -2.5]


@needs_cuda
def test_an_asynchronous_copy_fills_with_zeros_after_its_valid_bytes():
    kernel = kernel_of("""
        __shared__ alignas(16) int staged[8];
        for (int& value : staged) value = -1;
        mlx_like::copy_async<16>(staged, x, 12);
        mlx_like::commit_copies();
        mlx_like::copy_async<8>(staged + 4, x + 4, 4);
        mlx_like::copy_async<4>(staged + 6, x + 6, 0);
        mlx_like::copy_async<4>(staged + 7, x + 7);
        mlx_like::commit_copies();
        mlx_like::wait_for_copies<1>();
        for (int i = 0; i < 4; ++i) out[i] = staged[i];
        mlx_like::wait_for_copies();
        for (int i = 4; i < 8; ++i) out[i] = staged[i];
    """)
    y = call(kernel, mx.array(list(range(1, 9))), grid=(1, 1, 1))
    assert y.tolist() == [1, 2, 3, 0, 5, 0, 0, 8]


TILE_PROGRAM = '''
    import numpy as np

    kernel = mx.fast.cuda_kernel("stage_tile", ["x"], ["out"], """
        extern __shared__ __align__(16) __half tile[];
        for (int i = 8 * threadIdx.x; i < 32 * 128; i += 8 * blockDim.x) {
          mlx_like::copy_async<16>(tile + i, x + i);
        }
        mlx_like::commit_copies();
        mlx_like::wait_for_copies();
        __syncthreads();
        for (int i = threadIdx.x; i < 32 * 128; i += blockDim.x) out[i] = tile[i];
    """, shared_memory=32 * 128 * 2)
    values = np.random.default_rng(0).normal(size=(32, 128)).astype(np.float16)
    (y,) = kernel(inputs=[mx.array(values)], output_shapes=[(32, 128)],
                  output_dtypes=[mx.float16], grid=(128, 1, 1), threadgroup=(128, 1, 1))
    np.testing.assert_array_equal(np.array(y), values)
'''


@needs_cuda
def test_a_tile_is_staged_through_shared_memory_by_ldgsts(run_python, monkeypatch, tmp_path):
    monkeypatch.setenv("MLX_LIKE_CACHE_DIR", str(tmp_path))
    run_python(TILE_PROGRAM)

    entries = [path.read_bytes() for path in tmp_path.rglob("*.bin")]
    (entry,) = [entry for entry in entries if b"custom_kernel_stage_tile" in entry]
    cubin = tmp_path / "tile.cubin"
    cubin.write_bytes(entry[entry.index(b"\x7fELF") :])
    if shutil.which("nvdisasm"):
        command = ["nvdisasm", cubin]
    elif shutil.which("cuobjdump"):
        command = ["cuobjdump", "--dump-sass", cubin]
    else:
        pytest.skip("the tile is right, but neither nvdisasm nor cuobjdump is on PATH")
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert "LDGSTS" in done.stdout, done.stdout + done.stderr


FAULT_PROGRAM = """
    import threading

    def outcome(name, wait):
        try:
            wait()
            text = "no error"
        except Exception as error:
            text = " ".join(str(error).split())
        seen[name] = text

    seen = {{}}
    stream, gate, event = mx.new_stream(mx.gpu), mx.Event(), mx.Event()
    kernel = mx.fast.cuda_kernel("fault", ["x"], ["out"], {source!r})
    gate.wait(1, stream)
    (y,) = kernel(inputs=[mx.array([0], mx.int64)], output_shapes=[(1,)], output_dtypes=[mx.int32],
                  grid=(1, 1, 1), threadgroup=(1, 1, 1), stream=stream)
    dependent = mx.add(y, 1, stream=mx.new_stream(mx.cpu))
    mx.async_eval(y, dependent)
    event.signal(1, stream)
    thread = threading.Thread(target=outcome, args=("another thread", lambda: mx.eval(y)))
    thread.start()
    gate.signal(1)

    outcome("the event", lambda: event.synchronize(1, timeout=30))
    outcome("a dependent", lambda: mx.eval(dependent))
    outcome("the output", lambda: mx.eval(y))
    outcome("synchronize", lambda: mx.synchronize(stream))
    thread.join()
    with mx.stream(mx.cpu):
        assert mx.arange(5).sum().item() == 10
    for name, text in seen.items():
        print(name, text, sep=": ")
"""


@needs_cuda
@pytest.mark.parametrize(
    ("source", "name"),
    [
        ('asm volatile("trap;");', "CUDA_ERROR_(LAUNCH_FAILED|ILLEGAL_INSTRUCTION)"),
        ("*reinterpret_cast<volatile int*>(x[0]) = 1;", "CUDA_ERROR_ILLEGAL_ADDRESS"),
    ],
    ids=["trap", "null pointer"],
)
def test_a_fault_reaches_every_waiter_and_spares_the_cpu(source, name, run_python):
    report = run_python(FAULT_PROGRAM.format(source=source)).stdout
    assert [bool(re.search(name, line)) for line in report.splitlines()] == [True] * 5, report


def test_the_example_checks_its_result_or_says_that_there_is_no_gpu():
    if mx.is_available(mx.gpu) and not HAS_CUDA:
        pytest.skip("this GPU does not run CUDA")
    example = Path(__file__).parents[3] / "examples" / "custom_kernel.py"
    done = subprocess.run(
        [sys.executable, example], capture_output=True, text=True, timeout=120, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert ("matches" if HAS_CUDA else "no GPU") in done.stdout
