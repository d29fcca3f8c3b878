// How a routine lies in a node.
//
// Attributes: the RoutineForm, the options, and with several outputs an OutputForm for each.
// Parameters: the routine's own, and with several outputs each one's offset and then its shape.
#pragma once

#include <bit>

#include "mlx_like/graph/node.h"
#include "mlx_like/runtime/routine.h"

namespace mlx_like {

/// How a routine wants an input to lie in memory. The planner copies one that does not.
enum class OperandLayout : uint8_t {
  /// With any offset and strides, negative and zero ones too.
  anyhow,
  /// With a last stride of 1, and no negative one. It starts at a multiple of kVectorAlignment
  /// bytes, and if a row is such a multiple, so is every stride.
  in_rows,
  /// Row-major, from a multiple of kVectorAlignment bytes.
  row_major,
};

inline constexpr int64_t kVectorAlignment = 16;

struct RoutineForm {
  static RoutineForm of(const Node& node) { return std::bit_cast<RoutineForm>(node.attributes[0]); }

  OperandLayout layout_wanted(size_t input) const {
    return static_cast<OperandLayout>(layouts >> 2 * input & 3U);
  }
  Words options(const Node& node) const {
    return {node.attributes.begin() + 1, node.attributes.begin() + 1 + option_count};
  }

  Routine routine;
  uint8_t option_count;
  uint8_t parameter_count;
  uint8_t output_count;
  /// Two bits for each input.
  uint32_t layouts;
};

struct OutputForm {
  static OutputForm of(const Node& node, size_t output) {
    const int64_t word = node.attributes[1 + RoutineForm::of(node).option_count + output];
    return {static_cast<Dtype>(word & 0xFF), static_cast<size_t>(word >> 8)};
  }

  int64_t word() const { return static_cast<int64_t>(static_cast<size_t>(dtype) | rank << 8); }

  Dtype dtype;
  size_t rank;
};

}  // namespace mlx_like
