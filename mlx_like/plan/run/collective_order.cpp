#include "mlx_like/plan/run/collective_order.h"

#include <algorithm>

#include "mlx_like/graph/collectives.h"

namespace mlx_like::plan {
namespace {

/// How many of the pending collectives the walk needs: all up to the last that it reaches. One that
/// is not among them lies in a CollectiveLog, and is newer than them all.
size_t due_collectives(const Walk& walk) {
  const std::deque<NodeRef>& pending = pending_collectives();
  if (pending.empty()) return 0;
  auto reached = std::ranges::count_if(walk.entries, [](const Walk::Entry& entry) {
    return !entry.is(Walk::kLeaf) && is_collective(*entry.node);
  });
  size_t due = 0;
  for (; reached > 0 && due < pending.size(); ++due) {
    if (walk.visited(*pending[due])) --reached;
  }
  return due;
}

}  // namespace

size_t walk_with_collectives(Walk& walk, std::span<Node* const> roots, Destination destination) {
  walk.run(roots, destination);
  const size_t due = due_collectives(walk);
  if (due == 0) return 0;
  std::vector<Node*> all;
  all.reserve(due + roots.size());
  for (size_t i = 0; i < due; ++i) all.push_back(pending_collectives()[i].get());
  all.insert(all.end(), roots.begin(), roots.end());
  walk.run(all, destination);
  return due;
}

}  // namespace mlx_like::plan
