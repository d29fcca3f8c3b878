// An assignment of a few rows, as a piece of a bundle. Each update looks for a later one to its
// row.
#pragma once

#include "backend/cuda/kernels/common/block.cuh"
#include "backend/cuda/kernels/scatter/parameters.h"

namespace mlx_like::cuda {

/// A thread takes one element of the updates.
template <class T>
__forceinline__ void assign_few(const FewRowsParameters& p, const Block& block) {
  const uint32_t element = block.number.x * block.size.x + block.thread.x;
  const uint32_t update = element / p.width;
  if (update >= p.count) return;
  const T value = static_cast<const T*>(p.updates)[element];
  const int64_t row = p.rows[update];
  bool is_last = true;
#pragma unroll 16
  for (uint32_t other = 0; other < p.count; ++other)
    is_last &= (other <= update) | (p.rows[other] != row);
  if (is_last) *block.place(static_cast<T*>(p.target) + row * p.width + element % p.width) = value;
}

}  // namespace mlx_like::cuda
