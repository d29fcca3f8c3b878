#include "mlx_like/plan/run/pending_work.h"

#include <algorithm>

#include "mlx_like/graph/collectives.h"
#include "mlx_like/graph/function_call.h"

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

size_t walk_with_collectives(Walk& walk, std::span<Node* const> roots, Destination destination,
                             const Walk::Pause& pause) {
  walk.run(roots, destination, pause);
  const size_t due = due_collectives(walk);
  if (due == 0) return 0;
  std::vector<Node*> all;
  all.reserve(due + roots.size());
  for (size_t i = 0; i < due; ++i) all.push_back(pending_collectives()[i].get());
  all.insert(all.end(), roots.begin(), roots.end());
  // In a pause, another thread could take some of them from the list.
  walk.run(all, destination);
  return due;
}

}  // namespace

size_t walk_pending(Walk& walk, std::span<Node* const> roots, Destination destination,
                    std::unique_lock<Mutex>& lock, const Walk::Pause& pause) {
  const auto is_partial = [&](uint32_t place) {
    const Walk::Entry& entry = walk.entries[place];
    return entry.edges != as_function_call(*entry.node)->results.size();
  };
  // Opening one call can leave an earlier one partial. A second round opens them all, so that a
  // chain of such calls is not walked once for each.
  for (bool opens_all = false;; opens_all = true) {
    const size_t due = walk_with_collectives(walk, roots, destination, pause);
    if (std::ranges::none_of(walk.shared_calls, is_partial)) return due;
    std::vector<NodeRef> leftovers;
    for (const uint32_t place : walk.shared_calls) {
      if (opens_all || is_partial(place))
        open_call(*as_function_call(*walk.entries[place].node), leftovers);
    }
    lock.unlock();
    leftovers.clear();
    lock.lock();
  }
}

}  // namespace mlx_like::plan
