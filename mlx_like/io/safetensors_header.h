#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "mlx_like/base/dtype.h"
#include "mlx_like/base/shape.h"
#include "mlx_like/io/bytes.h"

namespace mlx_like::safetensors {

struct Entry {
  std::string name;
  Dtype dtype = float32;
  Shape shape;
  /// Half-open, and counted from the start of the data.
  uint64_t begin = 0;
  uint64_t end = 0;
};

struct Header {
  uint64_t data_start = 0;
  /// In the order of their data, which they cover exactly.
  std::vector<Entry> entries;
  std::unordered_map<std::string, std::string> metadata;
};

/// Throws std::invalid_argument unless the header is well formed and agrees with the file's size.
Header read_header(const Reader& file);

/// What precedes the data: the length, and the text with its padding.
std::string header_for(const std::vector<Entry>& entries,
                       const std::unordered_map<std::string, std::string>& metadata);

}  // namespace mlx_like::safetensors
