#include "mlx_like/plan/schedule.h"

#include <algorithm>

#include "mlx_like/graph/collectives.h"
#include "mlx_like/graph/contents.h"
#include "mlx_like/graph/detaching.h"
#include "mlx_like/plan/launch.h"
#include "mlx_like/plan/plan_cache.h"
#include "mlx_like/runtime/stopwatch.h"

namespace mlx_like::plan {
namespace {

/// A walk keeps its memory for the next one, unless it had more nodes than this.
constexpr size_t kMaxKeptEntries = size_t{1} << 17;

struct Scheduler {
  Walk walk;
  PlanCache plans;
};

/// Nothing is destroyed before the end, since the walk does not keep its nodes alive.
void detach_results(const Walk& walk, Detached& detached) {
  for (const Walk::Entry& entry : walk.entries) {
    if (entry.is(Walk::kHeld)) {
      detach(*entry.node, walk.oldest_trace, detached);
    } else if (entry.node->action) {
      detached.actions.push_back(entry.node->action);
    } else if (entry.node->rules) {
      detached.rules.push_back(entry.node->rules);
    }
  }
  detached.inputs.clear();
}

/// A borrowed array on a foreign stream has a fence that nobody has submitted yet.
void add_unsubmitted_leaves(const Walk& walk, Backlog& backlog) {
  for (const Walk::Entry& entry : walk.entries) {
    if (!entry.is(Walk::kLeaf)) continue;
    const Buffer& home = *entry.node->contents.load()->storage->home();
    if (!home.is_shared() || !home.ready()) continue;
    if (home.ready()->worker().is_foreign && !home.ready()->submitted()) backlog.add(home.ready());
  }
}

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

/// A plan runs its actions in the order of the walk.
void walk_collectives_first(Walk& walk, size_t due, std::span<Node* const> roots,
                            Destination destination) {
  std::vector<Node*> all;
  all.reserve(due + roots.size());
  for (size_t i = 0; i < due; ++i) all.push_back(pending_collectives()[i].get());
  all.insert(all.end(), roots.begin(), roots.end());
  walk.run(all, destination);
}

}  // namespace

Backlog schedule(std::span<Node* const> roots, Destination destination) {
  static auto* const scheduler = new Scheduler;
  Walk& walk = scheduler->walk;
  Backlog backlog;
  Detached detached;
  const auto lock = locked(Lock::scheduling);
  Stopwatch stopwatch;
  walk.run(roots, destination);
  const size_t due = due_collectives(walk);
  if (due > 0) walk_collectives_first(walk, due, roots, destination);
  add_unsubmitted_leaves(walk, backlog);
  if (walk.has_work()) {
    const std::shared_ptr<const Plan> plan = scheduler->plans.plan_for(walk);
    stopwatch.lap(Counter::lookup_ns);
    launch(plan, walk, backlog);
    detach_results(walk, detached);
    for (size_t i = 0; i < due; ++i) pending_collectives().pop_front();
  }
  if (walk.entries.size() > kMaxKeptEntries) walk = {};
  stopwatch.lap(Counter::enqueue_ns);
  return backlog;
}

}  // namespace mlx_like::plan
