#pragma once

#include <optional>
#include <unordered_map>

#include "mlx_like/plan/lower/values.h"

namespace mlx_like::plan {

/// Lowers tentative values and their commits (graph/ties.h). The kernels are those of an update
/// that cannot fail: the runtime puts the earlier values back afterwards, if it must.
class CommitLowering {
 public:
  CommitLowering(Draft& draft, Values& values, const std::vector<Item>& items);

  /// The value of a tentative item or a commit; nothing for any other.
  std::optional<Value> lower(const Item& item);
  /// Stores a new value as soon as it is defined, so that it shares its neighbours' kernel.
  void note_defined(ItemId id);
  /// Points each check at the item that its indices are a view of, where it can be compared.
  void finish();

 private:
  Value copy_of(ItemId id, const Stream& stream);
  Value lower_tentative(const Item& item);
  Value lower_commit(const Item& item);

  Draft& draft_;
  Values& values_;
  const std::vector<Item>& items_;
  /// By the item of the new value.
  std::unordered_map<ItemId, std::optional<Value>> copies_;
  /// By the tentative node, until its commit.
  std::unordered_map<const Node*, Rollback> rollbacks_;
};

}  // namespace mlx_like::plan
