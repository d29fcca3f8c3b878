#pragma once

#include "backend/cuda/kernels/common/parameters.h"

namespace mlx_like::cuda {

/// n / axis.extent. An index of 32 bits is below 2^31.
template <class Index>
__forceinline__ Index quotient(Index n, const Axis& axis) {
  if constexpr (sizeof(Index) == 4) {
    return (__umulhi(n, axis.multiplier) + n) >> axis.shift;
  } else {
    return n / axis.extent;
  }
}

}  // namespace mlx_like::cuda
