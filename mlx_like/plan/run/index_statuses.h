#pragma once

#include <span>
#include <vector>

#include "mlx_like/plan/assemble/status_flow.h"
#include "mlx_like/plan/key/walk.h"
#include "mlx_like/runtime/tasks/index_status.h"

namespace mlx_like::plan {

/// A status for each node of one run, joined from those of its ancestors. So a failure that is
/// found late reaches exactly its dependents.
class IndexStatuses {
 public:
  /// Of the plan's checks, and of those of the run's leaves. The tentative values of a commit have
  /// the statuses of their earlier values alone. With `reports`, `synchronize` raises a failed
  /// check that nobody has read.
  static IndexStatuses of_checks(const StatusFlow& flow, const Walk& walk,
                                 std::vector<IndexCheck> checks, bool reports);
  /// Of the plan's commits, and of the notices of the run's leaves (graph/contents.h).
  static IndexStatuses of_notices(const StatusFlow& flow, const Walk& walk,
                                  std::span<const IndexStatusRef> commits);

  /// Null if the walk's node is known to be good.
  const IndexStatusRef& of(uint32_t node) const {
    return table_[numbers_.empty() ? 0 : numbers_[flow_.of_entry[node]]];
  }
  IndexStatusRef of_commit(size_t commit);

 private:
  IndexStatuses(const StatusFlow& flow, bool holds_notices)
      : flow_(flow), holds_notices_(holds_notices) {}

  template <class Own>
  void follow(const Walk& walk, IndexStatusRef Contents::*of_leaves, const Own& own);
  uint32_t of_leaf(const IndexStatusRef& status);
  uint32_t join(uint32_t a, uint32_t b);
  uint32_t join_different(uint32_t a, uint32_t b);
  uint32_t add(IndexStatusRef status);

  const StatusFlow& flow_;
  bool holds_notices_;
  std::vector<IndexStatusRef> table_{nullptr};
  /// For each of the flow's numbers, a place in the table.
  std::vector<uint32_t> numbers_;
  /// Neighbouring leaves, such as a model's weights, mostly share their status.
  const IndexStatus* last_of_leaf_ = nullptr;
  uint32_t last_number_ = 0;
  /// And neighbouring ops mostly join the same two.
  struct {
    uint32_t a = 0;
    uint32_t b = 0;
    uint32_t both = 0;
  } last_join_;
};

}  // namespace mlx_like::plan
