#pragma once

#include <cstdint>
#include <vector>

#include "mlx_like/plan/key/walk.h"
#include "mlx_like/runtime/tasks/index_status.h"

namespace mlx_like::plan {

/// The index status of each node of one run: on the checks that the run makes among its ancestors,
/// and on those of its leaves. So a bad index, which is found late, reaches exactly its dependents.
class IndexStatuses {
 public:
  struct NodeCheck {
    uint32_t node;
    IndexCheck check;
  };

  /// The checks are in the order of their nodes.
  IndexStatuses(const Walk& walk, std::vector<NodeCheck> checks);

  /// Null if the node's indices are known to be good.
  const IndexStatusRef& of(uint32_t node) const {
    return table_[numbers_.empty() ? 0 : numbers_[node]];
  }

 private:
  uint32_t of_leaf(const Node& leaf);
  uint32_t join(uint32_t a, uint32_t b);
  uint32_t add(IndexStatusRef index_status);

  /// Nodes refer to index statuses by number, and number 0 is null.
  std::vector<IndexStatusRef> table_{nullptr};
  std::vector<uint32_t> numbers_;
};

}  // namespace mlx_like::plan
