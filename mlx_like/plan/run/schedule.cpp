#include "mlx_like/plan/run/schedule.h"

#include <optional>
#include <thread>

#include "mlx_like/base/prefetch.h"
#include "mlx_like/graph/collectives.h"
#include "mlx_like/graph/contents.h"
#include "mlx_like/graph/detaching.h"
#include "mlx_like/plan/key/snapshot.h"
#include "mlx_like/plan/run/launch.h"
#include "mlx_like/plan/run/pending_work.h"
#include "mlx_like/plan/run/plan_cache.h"
#include "mlx_like/runtime/host/interrupts.h"
#include "mlx_like/runtime/host/lock_waiters.h"
#include "mlx_like/runtime/host/stopwatch.h"

namespace mlx_like::plan {
namespace {

/// A walk keeps its memory for the next one, unless it had more nodes than this.
constexpr size_t kMaxKeptEntries = size_t{1} << 17;
/// Planning more nodes takes so long that other threads must not wait for it.
constexpr size_t kFewNodes = 64;
/// And planning more than these, that Ctrl-C must end it. Even destroying them takes too long.
constexpr size_t kManyNodes = 4096;
/// How long a pause waits for a sleeping thread to take the lock.
constexpr std::chrono::microseconds kTimeToWake{200};

struct Scheduler {
  PlanCache plans;
  std::vector<std::unique_ptr<Walk>> idle_walks;
};

Scheduler& scheduler() {
  static auto* const instance = new Scheduler;
  return *instance;
}

/// The nodes that nobody holds are destroyed, and the walk does not keep them alive. Each lets go
/// of its inputs in the walk's order, where the next ones are known, and no later one goes by that.
void destroy_unheld(const Walk& walk, Detached& detached) {
  constexpr size_t kLookahead = 6;
  for (size_t i = 0; i < walk.entries.size(); ++i) {
    if (i + kLookahead < walk.entries.size()) {
      const Walk::Entry& later = walk.entries[i + kLookahead];
      later.is(Walk::kLeaf) ? prefetch(later.node->references) : prefetch(*later.node);
    }
    const Walk::Entry& entry = walk.entries[i];
    if (entry.is(Walk::kHeld) || entry.is(Walk::kLeaf)) continue;
    if (entry.has_user_objects) {
      if (entry.node->action) detached.actions.push_back(entry.node->action);
      if (entry.node->rules) detached.rules.push_back(entry.node->rules);
    }
    entry.node->inputs.clear();
  }
  detached.inputs.clear();
}

/// A model's hundreds of weights were last touched by a stream's thread. Fetching them all first
/// lets those cache misses overlap.
void prefetch_leaves(const Walk& walk) {
  for (const uint32_t leaf : walk.leaves) walk.entries[leaf].contents->storage->prefetch();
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

class Unlocked {
 public:
  explicit Unlocked(std::unique_lock<Mutex>& lock) : lock_(lock) { lock_.unlock(); }
  ~Unlocked() { lock_.lock(); }  // NOLINT(bugprone-exception-escape): it has just been unlocked.
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  std::unique_lock<Mutex>& lock_;
};

/// One attempt to schedule a graph. It holds the scheduling lock, but with a large graph only for
/// moments: it plans a copy, and in each pass it pauses for any thread that wants the lock.
class Attempt {
 public:
  /// Another thread has come to the same nodes during a pause.
  struct Overtaken : std::exception {};

  Attempt(const std::function<void()>& before_long_work, bool may_pause)
      : before_long_work_(before_long_work), may_pause_(may_pause) {
    std::vector<std::unique_ptr<Walk>>& idle = scheduler().idle_walks;
    if (idle.empty()) idle.push_back(std::make_unique<Walk>());
    walk_ = std::move(idle.back());
    idle.pop_back();
  }
  ~Attempt() {
    if (walk_->entries.size() <= kMaxKeptEntries)
      scheduler().idle_walks.push_back(std::move(walk_));
  }
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  Backlog run(std::span<Node* const> roots, Destination destination, bool is_awaited) {
    Walk& walk = *walk_;
    Stopwatch stopwatch;
    size_t due = 0;
    const auto look_up = [&] {
      due = walk_pending(walk, roots, destination, lock_, pause_);
      if (walk.has_work()) walk.parameters.back() = is_awaited ? 1 : 0;
      return walk.has_work() ? scheduler().plans.find(walk, pause_) : nullptr;
    };

    std::shared_ptr<const Plan> plan = look_up();
    if (plan) count(Counter::plan_hits);
    if (!plan && walk.has_work() && walk.size() > kFewNodes) {
      plan = plan_without_lock();
      if (!plan) plan = look_up();
    }
    // If another thread has changed a large graph meanwhile, it might do so again and again.
    if (!plan && walk.has_work()) {
      plan = plan_anew(walk);
      scheduler().plans.add(PlanCache::Key(walk.structure), walk, plan);
      plan->formulas.run(walk.parameters);
    }

    Backlog backlog;
    prefetch_leaves(walk);
    add_unsubmitted_leaves(walk, backlog);
    if (plan) {
      stopwatch.lap(Counter::lookup_ns);
      launch(plan, walk, backlog, is_awaited);
      detach_results(due);
    }
    stopwatch.lap(Counter::enqueue_ns);
    return backlog;
  }

 private:
  void pause() {
    if (before_long_work_) before_long_work_();
    if (!may_pause_ || scheduling_waiters == 0) return;
    const auto let_waiters_in = [this] {
      const Unlocked unlocked(lock_);
      const Clock::time_point end = Clock::now() + kTimeToWake;
      while (scheduling_waiters > 0 && Clock::now() < end) std::this_thread::yield();
    };
    if (!walk_->set_aside(let_waiters_in)) throw Overtaken();
  }

  /// Adds the walk's plan to the cache. It is null if the walk has gone stale meanwhile.
  std::shared_ptr<const Plan> plan_without_lock() {
    if (before_long_work_) before_long_work_();
    Snapshot snapshot(*walk_, pause_);
    std::shared_ptr<const Plan> plan;
    std::optional<PlanCache::Key> key;
    const bool is_current = walk_->set_aside([&] {
      const Unlocked unlocked(lock_);
      const Snapshot copies = std::move(snapshot);
      Walk own = copies.over_copies(*walk_);
      plan = plan_anew(own);
      key.emplace(std::move(own.structure));
    });
    scheduler().plans.add(std::move(key.value()), *walk_, plan);
    if (!is_current) return nullptr;
    plan->formulas.run(walk_->parameters);
    return plan;
  }

  void detach_results(size_t due_collectives) {
    for (const uint32_t place : walk_->held)
      detach(*walk_->entries[place].node, walk_->oldest_trace, detached_);
    for (size_t i = 0; i < due_collectives; ++i) pending_collectives().pop_front();
    // No other thread can reach the rest now, unless by a list. One that evaluates meanwhile may
    // take their references for holders, which at worst costs it a copy.
    std::optional<Unlocked> unlocked;
    if (walk_->entries.size() > kManyNodes && !walk_->has_listed_nodes()) unlocked.emplace(lock_);
    destroy_unheld(*walk_, detached_);
  }

  const std::function<void()>& before_long_work_;
  const bool may_pause_;
  const Walk::Pause pause_ = [this] { pause(); };
  // These two are destroyed after the lock is released.
  Detached detached_;
  std::unique_ptr<Walk> walk_;
  std::unique_lock<Mutex> lock_ = locked(Lock::scheduling);
};

}  // namespace

Backlog schedule(std::span<Node* const> roots, Destination destination, bool is_awaited,
                 const std::function<void()>& before_long_work) {
  for (bool may_pause = true;;) {
    try {
      return Attempt(before_long_work, may_pause).run(roots, destination, is_awaited);
    } catch (const Attempt::Overtaken&) {
      may_pause = false;
    } catch (const InterruptWatch::Interrupted&) {
      check_for_interrupt();
    }
  }
}

}  // namespace mlx_like::plan
