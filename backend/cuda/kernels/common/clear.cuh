#pragma once

#include "backend/cuda/kernels/common/clear_parameters.h"

namespace mlx_like::cuda {

__forceinline__ void clear(const ClearParameters& p) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < p.count) p.words[i] = 0;
}

}  // namespace mlx_like::cuda
