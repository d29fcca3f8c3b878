// Sorts a gathered projection's rows by matrix, and cuts them into the groups that share a tile.
//
// Block b serves matrix b. It owns the groups from b + ⌊rows of earlier matrices / group_height⌋ up
// to the next block's, which are always enough, and marks those that it does not need as empty. The
// order within a matrix varies from run to run, but no row's result depends on its neighbours.
#pragma once

#include "backend/cuda/kernels/projection/parameters.h"

namespace mlx_like::cuda::projection {

/// Calls `visit` with the number and the matrix of each of the thread's products. Loads go ahead in
/// batches, since the time goes into waiting for them.
__forceinline__ void for_each_product(const Parameters& p, const auto& visit) {
  if (p.batch <= kGroupingThreads) {
    if (threadIdx.x < p.batch) visit(threadIdx.x, p.selector[threadIdx.x]);
    return;
  }
  constexpr int kBatch = 16;
#pragma unroll 1
  for (int64_t first = threadIdx.x; first < p.batch; first += kBatch * kGroupingThreads) {
    uint32_t matrices[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int64_t number = first + i * kGroupingThreads;
      matrices[i] = number < p.batch ? p.selector[number] : ~0U;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) visit(first + i * kGroupingThreads, matrices[i]);
  }
}

__forceinline__ void group_rows(const Parameters& p) {
  __shared__ uint32_t earlier, placed;
  const uint32_t matrix = blockIdx.x;
  if (threadIdx.x == 0) earlier = placed = 0;
  if (threadIdx.x == 0 && matrix == 0 && p.claims != nullptr) *p.claims = 0;
  __syncthreads();

  uint32_t count = 0;
  for_each_product(p, [&](int64_t, uint32_t chosen) { count += chosen < matrix; });
  for (int bit = 1; bit < kWarpSize; bit *= 2) count += __shfl_xor_sync(~0U, count, bit);
  if (threadIdx.x % kWarpSize == 0) atomicAdd(&earlier, count);
  __syncthreads();

  const int64_t first = earlier * p.m;
  for_each_product(p, [&](int64_t number, uint32_t chosen) {
    if (chosen != matrix) return;
    int64_t* const rows = p.order + first + atomicAdd(&placed, 1) * p.m;
#pragma unroll 1
    for (int row = 0; row < p.m; ++row) rows[row] = number * p.m + row;
  });
  __syncthreads();

  const int64_t height = p.group_height;
  const int64_t end = first + placed * p.m;
  for (int64_t i = threadIdx.x; i <= end / height - first / height; i += blockDim.x) {
    const int64_t start = first + i * height;
    p.groups[matrix + first / height + i] = {matrix, start, min(end - start, height)};
  }
}

}  // namespace mlx_like::cuda::projection
