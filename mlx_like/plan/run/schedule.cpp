#include "mlx_like/plan/run/schedule.h"

#include "mlx_like/base/prefetch.h"
#include "mlx_like/graph/collectives.h"
#include "mlx_like/graph/contents.h"
#include "mlx_like/graph/detaching.h"
#include "mlx_like/plan/key/snapshot.h"
#include "mlx_like/plan/run/launch.h"
#include "mlx_like/plan/run/pending_work.h"
#include "mlx_like/plan/run/plan_cache.h"
#include "mlx_like/runtime/host/interrupts.h"
#include "mlx_like/runtime/host/stopwatch.h"

namespace mlx_like::plan {
namespace {

/// A walk keeps its memory for the next one, unless it had more nodes than this.
constexpr size_t kMaxKeptEntries = size_t{1} << 17;
/// Planning more nodes takes so long that other threads must not wait for it.
constexpr size_t kFewNodes = 64;
/// And planning more than these, that Ctrl-C must end it.
constexpr size_t kManyNodes = 4096;

struct Scheduler {
  Walk walk;
  PlanCache plans;
};

/// The nodes that nobody holds are destroyed, and the walk does not keep them alive. Each lets go
/// of its inputs in the walk's order, where the next ones are known, and no later one goes by that.
void detach_results(const Walk& walk, Detached& detached) {
  constexpr size_t kLookahead = 6;
  for (size_t i = 0; i < walk.entries.size(); ++i) {
    if (i + kLookahead < walk.entries.size()) prefetch(*walk.entries[i + kLookahead].node);
    const Walk::Entry& entry = walk.entries[i];
    if (entry.is(Walk::kHeld)) {
      detach(*entry.node, walk.oldest_trace, detached);
      continue;
    }
    if (entry.has_user_objects) {
      if (entry.node->action) detached.actions.push_back(entry.node->action);
      if (entry.node->rules) detached.rules.push_back(entry.node->rules);
    }
    if (!entry.is(Walk::kLeaf)) entry.node->inputs.clear();
  }
  detached.inputs.clear();
}

/// A borrowed array on a foreign stream has a fence that nobody has submitted yet.
void add_unsubmitted_leaves(const Walk& walk, Backlog& backlog) {
  for (const uint32_t leaf : walk.leaves) {
    const Buffer& home = *walk.entries[leaf].contents->storage->home();
    if (!home.is_shared() || !home.ready()) continue;
    if (home.ready()->worker().is_foreign && !home.ready()->submitted()) backlog.add(home.ready());
  }
}

std::shared_ptr<const Plan> plan_anew(const Walk& walk) {
  count(Counter::plan_misses);
  std::optional<InterruptWatch> watch;
  if (walk.size() > kManyNodes) watch.emplace();
  return make_plan(walk);
}

/// The walk, which all threads share, is another's when this returns.
void plan_without_lock(Scheduler& scheduler, std::optional<Snapshot>& snapshot,
                       std::unique_lock<Mutex>& lock) {
  const Walk& own = snapshot.emplace(scheduler.walk).walk();
  lock.unlock();
  std::shared_ptr<const Plan> plan = plan_anew(own);
  lock.lock();
  scheduler.plans.add(own, std::move(plan));
}

std::optional<Backlog> try_to_schedule(std::span<Node* const> roots, Destination destination,
                                       bool may_take_long, bool is_awaited) {
  static auto* const scheduler = new Scheduler;
  Walk& walk = scheduler->walk;
  Backlog backlog;
  Detached detached;
  std::optional<Snapshot> snapshot;
  auto lock = locked(Lock::scheduling);
  Stopwatch stopwatch;
  size_t due = 0;
  const auto look_up = [&] {
    due = walk_pending(walk, roots, destination, lock);
    if (walk.has_work()) walk.parameters.back() = is_awaited ? 1 : 0;
    return walk.has_work() ? scheduler->plans.find(walk) : nullptr;
  };

  std::shared_ptr<const Plan> plan = look_up();
  if (plan) count(Counter::plan_hits);
  if (!plan && walk.has_work() && walk.size() > kFewNodes) {
    if (!may_take_long) return std::nullopt;
    plan_without_lock(*scheduler, snapshot, lock);
    plan = look_up();
  }
  // If another thread has changed a large graph meanwhile, it might do so again and again.
  if (!plan && walk.has_work()) {
    plan = plan_anew(walk);
    scheduler->plans.add(walk, plan);
    plan->formulas.run(walk.parameters);
  }

  add_unsubmitted_leaves(walk, backlog);
  if (plan) {
    stopwatch.lap(Counter::lookup_ns);
    launch(plan, walk, backlog, is_awaited);
    detach_results(walk, detached);
    for (size_t i = 0; i < due; ++i) pending_collectives().pop_front();
  }
  if (walk.entries.size() > kMaxKeptEntries) walk = {};
  stopwatch.lap(Counter::enqueue_ns);
  return backlog;
}

}  // namespace

Backlog schedule(std::span<Node* const> roots, Destination destination, bool is_awaited) {
  while (true) {
    try {
      return try_to_schedule(roots, destination, /*may_take_long=*/true, is_awaited).value();
    } catch (const InterruptWatch::Interrupted&) {
      check_for_interrupt();
    }
  }
}

std::optional<Backlog> schedule_promptly(std::span<Node* const> roots, Destination destination) {
  return try_to_schedule(roots, destination, /*may_take_long=*/false, /*is_awaited=*/false);
}

}  // namespace mlx_like::plan
