#pragma once

#include <array>
#include <cstdint>

#include "backend/cuda/kernels/hopper/tensor_map.h"

namespace mlx_like::cuda {

/// Rows of halves along three more axes, of which the first runs down a panel.
struct HalfRows {
  const void* data;
  int64_t width;
  /// Strides count elements. They and the address are multiples of 16 bytes.
  std::array<int64_t, 3> extents, strides;
};

/// A map whose box is one panel of a SwizzledTile with so many rows. What lies outside the array is
/// read as zeros.
TensorMap map_panels(const HalfRows& array, int rows);

}  // namespace mlx_like::cuda
