// What precedes the tensors' data in a GGUF file.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "mlx_like/base/shape.h"
#include "mlx_like/io/bytes.h"
#include "mlx_like/io/gguf_types.h"

namespace mlx_like::gguf {

/// One value of the metadata: a number, a string, or a list of either.
struct Value {
  bool is_list = false;
  /// Of numbers. Strings have none.
  std::optional<Dtype> dtype = {};
  /// The bytes of the numbers.
  std::string numbers = {};
  std::vector<std::string> strings = {};
};

struct Entry {
  uint64_t bytes() const { return element_count(shape) / type->block_elements * type->block_bytes; }

  std::string name;
  const TensorType* type;
  /// Row-major, and so the reverse of the file's order.
  Shape shape;
  /// From the start of the data.
  uint64_t offset = 0;
};

struct Header {
  std::map<std::string, Value> metadata;
  /// In the order of their data.
  std::vector<Entry> entries;
  uint64_t data_start = 0;
};

/// Throws std::invalid_argument unless the header is well formed and agrees with the file's size.
Header read_header(const Reader& file);

/// Each tensor starts at a multiple of this. There is none if the metadata give a bad one.
std::optional<uint64_t> alignment_of(const Header& header);

/// The header's bytes, with no padding after them.
std::string bytes_of(const Header& header);

}  // namespace mlx_like::gguf
