#pragma once

#include <cstdint>

#include "mlx_like/runtime/routines/projection.h"

namespace mlx_like::cpu {

/// The most weights that one call unpacks.
inline constexpr int64_t kMaxUnpacked = 4096;

/// Writes the values of `count` quantized weights, from the one at `first`. Both are multiples of
/// the group size.
void unpack_weights(const projection::Problem& problem, int64_t first, int64_t count, float* out);

}  // namespace mlx_like::cpu
