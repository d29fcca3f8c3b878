"""Uses each of NVIDIA's libraries on the GPU, and checks that every one came from pip.

Usage: check_gpu.py alone|before-torch|after-torch
"""

import re
import sys
import traceback
from pathlib import Path

import numpy as np

ORDER = sys.argv[1]
NEEDED = {
    "libnvrtc",
    "libcublasLt",
    "libcublas",
    "libcudnn",
    "libcudart",
    "libcufft",
    "libcusolver",
}
NVIDIA_LIBRARY = re.compile(r"/\S*/lib(?:nvrtc|nvJitLink|nccl|cu(?:blas|dnn|dart|fft|s))\S*")

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def assert_close(result, expected, tolerance=1e-3):
    np.testing.assert_allclose(np.array(result), expected, rtol=tolerance, atol=tolerance)


def product(mx):
    a, b = normal(512, 256), normal(256, 384)
    assert_close(mx.tanh(mx.array(a) @ mx.array(b)), np.tanh(a @ b))


def convolution(mx):
    x, w = normal(4, 32, 32, 16), normal(32, 3, 3, 16)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(1, 2))
    expected = np.einsum("nhwcij,oijc->nhwo", windows, w, optimize=True)
    assert_close(mx.conv2d(mx.array(x), mx.array(w)), expected)


def attention(mx):
    # Long enough for cuDNN to take it.
    q, k, v = (normal(1, 16, 4096, 128).astype(np.float16) for _ in range(3))
    result = mx.fast.scaled_dot_product_attention(*map(mx.array, (q, k, v)), scale=0.1)
    weights = np.exp(0.1 * q[0, 0, :8].astype(np.float32) @ k[0, 0].T.astype(np.float32))
    assert_close(result[0, 0, :8], weights / weights.sum(1, keepdims=True) @ v[0, 0], 5e-3)


def fourier_transform(mx):
    x = normal(8, 1000)
    assert_close(mx.fft.rfft(mx.array(x)), np.fft.rfft(x))


def factorisation(mx):
    a = normal(64, 64)
    a = a @ a.T + 64 * np.eye(64, dtype=np.float32)
    assert_close(mx.linalg.cholesky(mx.array(a)), np.linalg.cholesky(a))
    assert_close(mx.linalg.inv(mx.array(a)), np.linalg.inv(a))


def custom_kernel(mx):
    kernel = mx.fast.cuda_kernel(
        name="swap_and_double",
        input_names=["x"],
        output_names=["out"],
        header="#include <cooperative_groups.h>\n#include <cuda_fp8.h>\n#include <mma.h>",
        source="""
            const auto warp = cooperative_groups::tiled_partition<32>(
                cooperative_groups::this_thread_block());
            out[threadIdx.x] = warp.shfl_xor(2 * float(x[threadIdx.x]), 1);
        """,
    )
    (y,) = kernel(
        inputs=[mx.arange(32, dtype=mx.bfloat16)],
        output_shapes=[(32,)],
        output_dtypes=[mx.float32],
        grid=(32, 1, 1),
        threadgroup=(32, 1, 1),
    )
    assert_close(y, 2 * (np.arange(32) ^ 1))


def use_torch():
    import torch

    torch.backends.cudnn.allow_tf32 = False
    a, x, w = (torch.tensor(normal(*s)) for s in [(64, 64), (2, 8, 16, 16), (8, 8, 3, 3)])
    for function, *operands in [(torch.mm, a, a), (torch.conv2d, x, w), (torch.fft.rfft, a)]:
        result = function(*(operand.cuda() for operand in operands))
        assert_close(result.cpu().numpy(), function(*operands).numpy())
    print(f"  torch {torch.__version__}: right")


def use_mlx_like():
    import mlx_like.core as mx

    assert mx.default_device() == mx.gpu, mx._gpu_unavailable_reason()
    failures = []
    for case in (product, convolution, attention, fourier_transform, factorisation, custom_kernel):
        try:
            case(mx)
            print(f"  {case.__name__}: right")
        except Exception:
            traceback.print_exc()
            failures.append(case.__name__)
    return failures


def check_loaded_libraries():
    paths = sorted(set(NVIDIA_LIBRARY.findall(Path("/proc/self/maps").read_text())))
    print(*(f"  {path}" for path in paths), sep="\n")
    assert not (missing := NEEDED - {Path(path).name.split(".")[0] for path in paths}), missing
    assert not (strays := [p for p in paths if not re.search(r"/nvidia/\w+/lib/", p)]), strays


print(f"mlx_like {ORDER}:")
if ORDER == "after-torch":
    use_torch()
failures = use_mlx_like()
if ORDER == "before-torch":
    use_torch()
check_loaded_libraries()
assert not failures, failures
