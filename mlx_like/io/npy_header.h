#pragma once

#include <cstdint>
#include <stdexcept>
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

/// Of a file that is well formed, but whose elements no array can hold.
struct UnsupportedDtype : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// Throws std::invalid_argument unless the header is well formed, and its elements are all there.
Header read_header(const Reader& file);

/// What precedes little-endian elements in row-major order.
std::string header_for(Dtype dtype, const Shape& shape);

}  // namespace mlx_like::npy
