// NVRTC compiles this header too.
#pragma once

#include "mlx_like/base/numeric_types.h"

namespace mlx_like::cuda {

/// What the copy engine knows of an array (driver/tensor_map.h). It must stay where the kernel
/// gets it, among its parameters.
struct alignas(64) TensorMap {
  uint64_t words[16];
};

}  // namespace mlx_like::cuda
