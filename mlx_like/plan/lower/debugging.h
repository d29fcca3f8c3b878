// What the planner does differently in the debug mode.
#pragma once

#include "mlx_like/plan/lower/lowering.h"

namespace mlx_like::plan {

std::string_view name_of(Reduction reduction);

/// The node's op, and where it was built if that is known. The text lasts as long as the process.
const char* site_of(const Node& node);

/// Surrounds the lowering of one item. It queues work only on a stream that computes the item
/// anyway, and reads only what the item reads, so it adds no edge between streams.
class DebuggedItem {
 public:
  /// Looks for NaNs in the inputs, before an update can overwrite one.
  DebuggedItem(const Lowering& l, const std::vector<Item>& items, debug::Mode mode);

  /// Stores the item, which has been defined, and judges it.
  void finish();

 private:
  ExprId has_nan(ItemId id);

  const Lowering& l_;
  const ItemId id_;
  /// Whether no input has a NaN. Only an item that will be judged has it.
  std::optional<ExprId> clean_;
};

}  // namespace mlx_like::plan
