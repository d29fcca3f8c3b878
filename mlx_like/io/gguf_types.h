// How GGUF stores the elements of a tensor: plainly, or in blocks that share their scales.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "mlx_like/base/dtype.h"

namespace mlx_like::gguf {

/// One array that is made of a tensor's blocks. Each block gives `count` of its elements.
struct Part {
  /// What stands for "weight" at the end of the tensor's name.
  std::string_view name;
  Dtype dtype;
  int count;
  void (*extract)(const uint8_t* block, void* to);
};

struct TensorType {
  bool is_plain() const { return block_elements == 1; }

  uint32_t number;
  std::string_view name;
  /// A block lies along the last axis. Both are zero for a type that cannot be read.
  int block_elements = 0;
  int block_bytes = 0;
  /// Of the loaded elements.
  Dtype dtype = float16;
  /// Writes a block's values, in float16.
  void (*decode)(const uint8_t* block, void* to) = nullptr;
  /// The same values as `quantize` would give them, if one of its modes can hold them.
  std::span<const Part> packed = {};
};

/// Null if there is none.
const TensorType* type_numbered(uint32_t number);
const TensorType* plain_type_of(Dtype dtype);

}  // namespace mlx_like::gguf
