"""A CUDA kernel of one's own, as a lazy op among the others.

It smooths each row of a matrix with a moving average. A block stages its row in shared memory with
asynchronous copies, so that each element is read from global memory once.
"""

import sys

import mlx_like.core as mx
import numpy as np

ROWS, WIDTH, RADIUS, THREADS = 512, 4096, 8, 256

SOURCE = """
    extern __shared__ __align__(16) float row[];
    const int width = x_shape[1];
    const int64_t start = int64_t{blockIdx.x} * width;

    for (int i = 4 * threadIdx.x; i < width; i += 4 * blockDim.x) {
      mlx_like::copy_async<16>(row + i, x + start + i);
    }
    mlx_like::commit_copies();
    mlx_like::wait_for_copies();
    __syncthreads();

    for (int i = threadIdx.x; i < width; i += blockDim.x) {
      float sum = 0;
      for (int j = max(i - RADIUS, 0); j <= min(i + RADIUS, width - 1); ++j) sum += row[j];
      out[start + i] = sum / (2 * RADIUS + 1);
    }
"""


def moving_average(x: mx.array, radius: int) -> mx.array:
    """`x` is a float32 matrix whose rows are aligned to 16 bytes."""
    rows, width = x.shape
    kernel = mx.fast.cuda_kernel("moving_average", ["x"], ["out"], SOURCE, shared_memory=4 * width)
    (out,) = kernel(
        inputs=[x],
        output_shapes=[x.shape],
        output_dtypes=[x.dtype],
        template=[("RADIUS", radius)],
        grid=(rows * THREADS, 1, 1),
        threadgroup=(THREADS, 1, 1),
    )
    return out


def main() -> None:
    if not mx.is_available(mx.gpu):
        print("There is no GPU, and a CUDA kernel needs one. `python -m mlx_like` says why.")
        return

    data = np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype(np.float32)
    smooth = mx.sqrt(moving_average(mx.square(mx.array(data)), RADIUS))
    print(f"The moving RMS of {ROWS} rows of {WIDTH} is built, and nothing has run yet.")

    window = np.full(2 * RADIUS + 1, 1 / (2 * RADIUS + 1))
    expected = np.sqrt([np.convolve(np.square(row), window, mode="same") for row in data])
    error = np.abs(np.array(smooth) - expected).max()
    if not error < 1e-5:
        sys.exit(f"The result is wrong: it differs from NumPy's by {error:.1e}.")
    print(f"The result matches NumPy's, to {error:.1e}.")


if __name__ == "__main__":
    main()
