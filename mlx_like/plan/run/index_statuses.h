#pragma once

#include <span>
#include <vector>

#include "mlx_like/plan/key/walk.h"
#include "mlx_like/runtime/tasks/index_status.h"

namespace mlx_like::plan {

/// A status for each node of one run, joined from those of its ancestors. So a failure that is
/// found late reaches exactly its dependents.
class IndexStatuses {
 public:
  struct NodeCheck {
    uint32_t node;
    IndexCheck check;
  };
  struct NodeStatus {
    uint32_t node;
    IndexStatusRef status;
  };

  /// Of the checks that the run makes, which are in the order of their nodes, and of those of its
  /// leaves. A tentative node that `is_rolled_back` has the status of its earlier value alone; that
  /// list may be empty. With `reports`, `synchronize` raises a failed check that nobody has read.
  static IndexStatuses of_checks(const Walk& walk, std::vector<NodeCheck> checks,
                                 const std::vector<bool>& is_rolled_back, bool reports);
  /// Of the run's commits, in their order, and of the notices of its leaves (graph/contents.h).
  static IndexStatuses of_notices(const Walk& walk, std::span<const NodeStatus> commits);

  /// Null if the node is known to be good.
  const IndexStatusRef& of(uint32_t node) const {
    return table_[numbers_.empty() ? 0 : numbers_[node]];
  }
  /// That of all the new values of a commit.
  IndexStatusRef of_update(const Node& commit);

 private:
  explicit IndexStatuses(bool holds_notices) : holds_notices_(holds_notices) {}

  uint32_t of_input(const NodeRef& input) const;
  uint32_t of_inputs(std::span<const uint32_t> inputs);
  uint32_t of_leaf(const IndexStatusRef& status);
  uint32_t join(uint32_t a, uint32_t b);
  uint32_t add(IndexStatusRef status);

  bool holds_notices_;
  /// Nodes refer to statuses by number, and number 0 is null.
  std::vector<IndexStatusRef> table_{nullptr};
  std::vector<uint32_t> numbers_;
  /// Neighbouring leaves, such as a model's weights, mostly share their status.
  const IndexStatus* last_of_leaf_ = nullptr;
  uint32_t last_number_ = 0;
};

}  // namespace mlx_like::plan
