// How a scatter's threads share a row: those along x, in blocks along y, take groups of columns.
#pragma once

#include "backend/cuda/kernels/scatter/parameters.h"

namespace mlx_like::cuda {

/// Neighbouring elements of a row, which move in one piece.
template <class T, int N>
struct alignas(N * sizeof(T)) Columns {
  T at[N];
};

/// Calls `visit(column)` for this thread's groups of columns.
template <class Visit>
__forceinline__ void for_each_column(int64_t width, const Visit& visit) {
#pragma unroll 1
  for (int64_t column = blockIdx.y * blockDim.x + threadIdx.x; column < width;
       column += gridDim.y * blockDim.x) {
    visit(column);
  }
}

}  // namespace mlx_like::cuda
