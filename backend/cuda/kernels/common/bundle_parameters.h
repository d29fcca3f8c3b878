// What the host passes to a bundle's kernel. NVRTC compiles this header too.
#pragma once

#include "mlx_like/base/numeric_types.h"

namespace mlx_like::cuda {

/// The blocks that a piece has in one launch, if any, and the shape that it gives their threads.
struct alignas(8) Seat {
  uint32_t first_block, blocks;
  uint32_t threads_x, threads_z;
  /// The bits of a thread's number that count along x, and along y.
  uint32_t x_bits, y_bits;
};

}  // namespace mlx_like::cuda
