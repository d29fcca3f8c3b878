// Sorts a gathered projection's rows by matrix, and cuts them into the groups that share a tile.
//
// Block b serves matrix b. It owns the groups from b + ⌊rows of earlier matrices / group_height⌋ up
// to the next block's, which are always enough, and marks those that it does not need as empty. The
// order within a matrix varies from run to run, but no row's result depends on its neighbours.
#pragma once

#include "backend/cuda/kernels/projection/parameters.h"

namespace mlx_like::cuda::projection {

__forceinline__ void group_rows(const Parameters& p) {
  __shared__ uint32_t earlier, placed;
  const int64_t matrix = blockIdx.x;
  if (threadIdx.x == 0) earlier = placed = 0;
  __syncthreads();

  uint32_t count = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < p.batch; i += kGroupingThreads) count += p.selector[i] < matrix;
  for (int bit = 1; bit < kWarpSize; bit *= 2) count += __shfl_xor_sync(~0U, count, bit);
  if (threadIdx.x % kWarpSize == 0) atomicAdd(&earlier, count);
  __syncthreads();

  const int64_t first = earlier * p.m;
  for (int i = threadIdx.x; i < p.batch; i += kGroupingThreads) {
    if (p.selector[i] != matrix) continue;
    int64_t* const rows = p.order + first + atomicAdd(&placed, 1) * p.m;
#pragma unroll 1
    for (int row = 0; row < p.m; ++row) rows[row] = i * p.m + row;
  }
  __syncthreads();

  const int64_t height = p.group_height;
  const int64_t end = first + placed * p.m;
  for (int64_t i = threadIdx.x; i <= end / height - first / height; i += kGroupingThreads) {
    const int64_t start = first + i * height;
    p.groups[matrix + first / height + i] = {matrix, start, min(end - start, height)};
  }
}

}  // namespace mlx_like::cuda::projection
