#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace mlx_like::plan {

/// What each value of a graph is made from, with every call opened, and whatever is fused or
/// dropped later. A failure that is found late travels along this. A value's place is its
/// *position*.
struct Ancestry {
  /// The last three are those of graph/ties.h.
  enum class Role : uint8_t { plain, leaf, action, tentative, commit, committed };

  struct Value {
    Role role;
    bool is_empty;
    /// For a leaf or an action, its entry in the walk.
    uint32_t entry;
    uint32_t first_input;
    uint32_t input_count;
  };

  /// Inputs come before their users.
  std::vector<Value> values;
  std::vector<uint32_t> inputs;
  /// The position of each of the walk's entries.
  std::vector<uint32_t> of_entry;

  std::span<const uint32_t> inputs_of(const Value& value) const {
    return std::span(inputs).subspan(value.first_input, value.input_count);
  }
};

}  // namespace mlx_like::plan
