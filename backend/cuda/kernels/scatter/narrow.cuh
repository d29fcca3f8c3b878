// Row numbers that fit in 32 bits are sorted as such, which moves half the bytes.
#pragma once

#include "backend/cuda/kernels/scatter/parameters.h"

namespace mlx_like::cuda {

__forceinline__ void narrow_rows(const NarrowParameters& p) {
  const int64_t first = int64_t{blockIdx.x} * kNarrowedItems * kScatterThreads + threadIdx.x;
  int64_t rows[kNarrowedItems] = {};
#pragma unroll
  for (int i = 0; i < kNarrowedItems; ++i) {
    if (first + i * kScatterThreads < p.count) rows[i] = p.from[first + i * kScatterThreads];
  }
#pragma unroll
  for (int i = 0; i < kNarrowedItems; ++i) {
    if (first + i * kScatterThreads < p.count) {
      p.to[first + i * kScatterThreads] = static_cast<uint32_t>(rows[i]);
    }
  }
}

}  // namespace mlx_like::cuda
