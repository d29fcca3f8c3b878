#pragma once

#include <cstdint>
#include <string>

#include "mlx_like/base/dtype.h"
#include "mlx_like/base/shape.h"
#include "mlx_like/io/bytes.h"

namespace mlx_like::npy {

struct Header {
  Dtype dtype = float32;
  Shape shape;
  bool is_big_endian = false;
  bool is_column_major = false;
  uint64_t data_start = 0;
};

/// Throws std::invalid_argument unless the header is well formed, and its elements are all there.
Header read_header(const Reader& file);

/// What precedes little-endian elements in row-major order.
std::string header_for(Dtype dtype, const Shape& shape);

}  // namespace mlx_like::npy
