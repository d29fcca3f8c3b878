#pragma once

#include <vector>

#include "mlx_like/plan/loops/folding.h"
#include "mlx_like/plan/lower/values.h"
#include "mlx_like/plan/passes/emit.h"

namespace mlx_like::plan {

/// An item's value when it was defined, and how far the draft had grown by then.
struct LoweredItem {
  Value value;
  size_t buffers = 0;
  size_t steps = 0;
  size_t joined_readers = 0;
  size_t results = 0;
  int in_place_updates = 0;
  Sym copied_bytes = 0;
};

/// A folded graph, and what the planner has made of it.
struct FoldedPlan {
  const FoldedGraph& graph;
  Draft& draft;
  /// The first is the draft before any item.
  std::vector<LoweredItem> lowered;
  std::vector<PlacedStep> steps;

  const LoweredItem& before(ItemId id) const { return lowered[id]; }
  const LoweredItem& after(ItemId id) const { return lowered[id + 1]; }
};

}  // namespace mlx_like::plan
