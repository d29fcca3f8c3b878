// Adds the sums that blocks of tiles.cuh left for their parts of k, in the order of k.
//
// blockIdx: the vectors of an output, the matrix. A pair has its blocks in common.
#pragma once

#include "backend/cuda/kernels/projection/neighbours.cuh"

namespace mlx_like::cuda::projection {

template <class Ending>
__forceinline__ void merge(const auto& p) {
  constexpr int kWidth = Ending::kVector;
  struct alignas(4 * kWidth) Vector {
    float at[kWidth];
  };

  const int64_t size = p.m * p.weights[blockIdx.y].n;
  const int64_t start = (int64_t{blockIdx.x} * kMergingThreads + threadIdx.x) * kWidth;
  if (start >= size) return;
  const float* terms = p.partial + start;
  for (int earlier = 0; earlier < blockIdx.y; ++earlier) terms += p.m * p.weights[earlier].n;
  Ending::warm(p, {start, kWidth});
  Pack<float, kWidth> sums[Ending::kOutputs] = {};
#pragma unroll 8
  for (uint32_t split = 0; split < p.splits; ++split, terms += p.split_stride) {
#pragma unroll
    for (int output = 0; output < Ending::kOutputs; ++output) {
      const Vector term = *reinterpret_cast<const Vector*>(terms + output * size);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sums[output].lanes[i] += term.at[i];
    }
  }
  Ending::write(p, blockIdx.y, {Run{start, kWidth}}, sums);
}

}  // namespace mlx_like::cuda::projection
