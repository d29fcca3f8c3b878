#pragma once

#include "backend/cuda/kernels/common/warp_products.cuh"
#include "backend/cuda/kernels/recurrence/parameters.h"

namespace mlx_like::cuda::recurrence {

/// A warp adds up a row.
__forceinline__ void sum_rows(const RowSumsParameters& p) {
  const int64_t row = int64_t{blockIdx.x} * (blockDim.x / kWarpSize) + warp::number();
  if (row >= p.rows) return;
  float sum = 0;
  for (int i = warp::lane(); i < p.width; i += kWarpSize) sum += p.terms[row * p.width + i];
  sum = warp::sum_across<1, kWarpSize>(sum);
  if (warp::lane() == 0) p.sums[row] = sum;
}

}  // namespace mlx_like::cuda::recurrence
