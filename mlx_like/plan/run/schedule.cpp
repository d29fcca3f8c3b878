#include "mlx_like/plan/run/schedule.h"

#include "mlx_like/graph/collectives.h"
#include "mlx_like/graph/contents.h"
#include "mlx_like/graph/detaching.h"
#include "mlx_like/plan/run/collective_order.h"
#include "mlx_like/plan/run/launch.h"
#include "mlx_like/plan/run/plan_cache.h"
#include "mlx_like/runtime/host/interrupts.h"
#include "mlx_like/runtime/host/stopwatch.h"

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

Backlog try_to_schedule(std::span<Node* const> roots, Destination destination) {
  static auto* const scheduler = new Scheduler;
  Walk& walk = scheduler->walk;
  Backlog backlog;
  Detached detached;
  const auto lock = locked(Lock::scheduling);
  Stopwatch stopwatch;
  const size_t due = walk_with_collectives(walk, roots, destination);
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

}  // namespace

Backlog schedule(std::span<Node* const> roots, Destination destination) {
  while (true) {
    try {
      return try_to_schedule(roots, destination);
    } catch (const InterruptWatch::Interrupted&) {
      check_for_interrupt();
    }
  }
}

}  // namespace mlx_like::plan
