// Which indices need a check, and by when.
#pragma once

#include <unordered_set>
#include <vector>

#include "mlx_like/plan/lower/values.h"

namespace mlx_like::plan {

/// Whether the indices, an expression of this shape, are sure to lie on an axis of this extent.
/// Those that count along an axis of their own may be, and the positions that a sort gives.
bool are_in_range(Draft& draft, ExprId indices, const Syms& shape, Sym extent);

/// The buffer that `are_in_range` goes on to from this one, if it may be a copy of positions.
std::optional<BufferId> source_of_positions(const Draft& draft, BufferId id);

/// An index is checked by the kernel that reads it, which may come long after its item. This stores
/// such values before whatever waits for their checks, since that may hold up the later kernels.
class AwaitedChecks {
 public:
  AwaitedChecks(Draft& draft, Values& values, const std::vector<Item>& items);

  /// Before the item is lowered.
  void prepare_for(const Item& item);
  void note_defined(ItemId id);

 private:
  bool is_unchecked(ItemId id);

  Draft& draft_;
  Values& values_;
  const std::vector<Item>& items_;
  bool has_commits_ = false;
  /// Positions of the witnesses (graph/ties.h) and of their users, if any action waits. Every other
  /// check that an action waits for is on the way to its inputs.
  std::unordered_set<uint32_t> witnesses_;
  /// The items whose indices no step had checked when they were defined.
  std::vector<ItemId> for_commits_, for_actions_;
};

}  // namespace mlx_like::plan
