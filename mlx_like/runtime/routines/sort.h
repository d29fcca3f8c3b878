// Routine::sort: stable sorts of the last axis, their ends, and searches in their results. The
// order is that of base/scalar_sort_keys.h. Inputs are row-major, and positions are uint32.
//
// A sort has one input, and an output of that shape.
//
// A selection has one input, and the routine's only parameter: a count from 1 to kMaxSelected,
// which is less than the rows' length. It gives so many of a sort's first or last results. The
// output's rows have that length, or else the input's. Then the selected results lie where a sort
// puts them, and the others fill the rest in the order of their positions.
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

/// Which of a sort's results are wanted in order.
enum class SortPart : uint8_t { all, first, last };

/// The largest count of a selection.
inline constexpr int64_t kMaxSelected = 2048;

/// The routine's options.
struct SortOptions {
  /// Whether it is a search, and not a sort.
  bool searches() const { return result >= SortResult::first_places; }
  /// Whether it is a selection.
  bool selects() const { return part != SortPart::all; }

  SortResult result;
  SortPart part = SortPart::all;
};

}  // namespace mlx_like
