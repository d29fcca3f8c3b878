#pragma once

#include <cstddef>
#include <cstdint>

#include "mlx_like/base/dtype.h"
#include "mlx_like/base/scalar_quantization.h"

namespace mlx_like::cpu {

/// The most weights that one call unpacks.
inline constexpr int64_t kMaxUnpacked = 4096;

/// Quantized weights that follow each other.
struct PackedWeights {
  WeightFormat format;
  /// Of affine scales and biases.
  Dtype dtype;
  const std::byte* codes;
  const std::byte* scales;
  const std::byte* biases;
};

/// Writes the values of `count` quantized weights, from the one at `first`. Both are multiples of
/// the group size.
void unpack_weights(const PackedWeights& weights, int64_t first, int64_t count, float* out);

}  // namespace mlx_like::cpu
