// A few rows of float32 or float64 times weights that lie along k. A block's threads share out k.
//
// blockIdx: the group of columns, the group of rows, the product.
#pragma once

#include "backend/cuda/kernels/projection/weights.cuh"

namespace mlx_like::cuda::projection {

template <class F>
__forceinline__ void dots(const Parameters& p) {
  using T = typename F::Type;
  constexpr int kVector = 16 / sizeof(T);
  constexpr int kCount = F::kIsDense ? kVector : least_chunk(F::kBits);
  constexpr int kWarps = kDotThreads / kWarpSize;
  struct alignas(16) Vector {
    T at[kVector];
  };

  const Matrix& w = p.weights[0];
  const Product product(p, blockIdx.z);
  const T* const inputs = static_cast<const T*>(p.x) + product.first_input;
  const int64_t first_column = int64_t{blockIdx.x} * kDotSide;
  const int first_row = blockIdx.y * kDotSide;
  const int rows = min(static_cast<int>(p.m) - first_row, kDotSide);
  T sums[kDotSide][kDotSide] = {};
#pragma unroll 1
  for (uint32_t number = threadIdx.x; number < p.k / kCount; number += kDotThreads) {
    typename F::template Chunk<kCount> weights[kDotSide];
#pragma unroll
    for (int j = 0; j < kDotSide; ++j) {
      const int64_t column = min(first_column + j, w.n - 1);
      weights[j].load(
          {w, static_cast<uint64_t>(product.matrix * w.matrix_stride + column * w.n_stride)},
          number);
    }
#pragma unroll
    for (int l = 0; l < kCount; l += kVector) {
#pragma unroll
      for (int i = 0; i < kDotSide; ++i) {
        if (i >= rows) break;
        const Vector x =
            *reinterpret_cast<const Vector*>(inputs + (first_row + i) * p.k + number * kCount + l);
#pragma unroll
        for (int term = 0; term < kDotSide * kVector; ++term) {
          T& sum = sums[i][term / kVector];
          sum = fma(x.at[term % kVector], weights[term / kVector].value(l + term % kVector), sum);
        }
      }
    }
  }

  __shared__ T partial[kWarps][kDotSide * kDotSide];
#pragma unroll
  for (int place = 0; place < kDotSide * kDotSide; ++place) {
    if (place / kDotSide >= rows) break;
    T sum = sums[place / kDotSide][place % kDotSide];
#pragma unroll
    for (int bit = 1; bit < kWarpSize; bit *= 2) sum += __shfl_xor_sync(warp::kAllLanes, sum, bit);
    if (warp::lane() == 0) partial[warp::number()][place] = sum;
  }
  __syncthreads();
  const int row = threadIdx.x / kDotSide;
  const int64_t column = first_column + threadIdx.x % kDotSide;
  if (row >= rows || column >= w.n) return;
  T total = 0;
#pragma unroll
  for (int i = 0; i < kWarps; ++i) total += partial[i][threadIdx.x];
  static_cast<T*>(w.out)[(product.first_row + first_row + row) * w.n + column] = total;
}

}  // namespace mlx_like::cuda::projection
