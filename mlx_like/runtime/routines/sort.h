// Routine::sort: stable sorts of the last axis, and searches in their results. The order is that of
// base/scalar_sort_keys.h. Inputs are row-major, positions are uint32, and there are no parameters.
//
// A sort has one input, and an output of that shape.
//
// A search has two inputs of one dtype: sorted rows, and values whose shape begins with the rows'
// other axes. The output has the values' shape, and says where each would go in its row.
#pragma once

#include "mlx_like/runtime/routine.h"

namespace mlx_like {

/// What the output holds.
enum class SortResult : uint8_t {
  values,
  positions,
  /// A search for the place before all equal elements.
  first_places,
  /// A search for the place after them.
  last_places,
};

/// The routine's options.
struct SortOptions {
  /// Whether it is a search, and not a sort.
  bool searches() const { return result >= SortResult::first_places; }

  SortResult result;
};

}  // namespace mlx_like
