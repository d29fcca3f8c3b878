#include "mlx_like/plan/schedule.h"

#include "mlx_like/graph/live_nodes.h"
#include "mlx_like/plan/checks.h"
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

void give_contents(const Plan& plan, const Walk& walk, const std::vector<StorageRef>& storages) {
  SmallVector<std::unique_ptr<Contents>> results;
  for (const Result& result : plan.results) {
    auto contents = std::make_unique<Contents>();
    contents->storage = storages[result.buffer];
    contents->offset = walk.parameters[result.layout.offset];
    for (const Param stride : result.layout.strides) {
      contents->strides.push_back(walk.parameters[stride]);
    }
    results.push_back(std::move(contents));
  }
  hand_down_checks(plan, walk, storages, {results.data(), results.size()});
  for (size_t i = 0; i < results.size(); ++i) {
    walk.entries[plan.results[i].node].node->contents.store(results[i].release(),
                                                            std::memory_order_release);
  }
}

using Actions = std::vector<std::shared_ptr<const BoundAction>>;

/// Nothing is destroyed before the end, since the walk does not keep its nodes alive. The actions
/// hold users' objects, and are left for the caller to destroy outside the lock.
void detach(const Walk& walk, Actions& actions) {
  std::vector<Inputs> dropped;
  for (const Walk::Entry& entry : walk.entries) {
    Node& node = *entry.node;
    if (node.action) actions.push_back(node.action);
    if (node.contents.load(std::memory_order_relaxed) == nullptr) continue;
    if (node.is_listed) unlist_node(node);
    if (node.stream.state() == nullptr || node.trace >= walk.oldest_trace) continue;
    dropped.push_back(std::move(node.inputs));
    // An empty array has no memory to tell its device by, which an export has to name.
    const Device device = std::exchange(node.stream, {}).device;
    if (element_count(node.shape) == 0) node.stream.device = device;
    node.action.reset();
  }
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

}  // namespace

Backlog schedule(std::span<Node* const> roots, Destination destination) {
  static auto* const scheduler = new Scheduler;
  Walk& walk = scheduler->walk;
  Backlog backlog;
  Actions actions;
  const auto lock = locked(Lock::scheduling);
  Stopwatch stopwatch;
  walk.run(roots, destination);
  add_unsubmitted_leaves(walk, backlog);
  if (walk.has_work()) {
    const std::shared_ptr<const Plan> plan = scheduler->plans.plan_for(walk);
    stopwatch.lap(Counter::lookup_ns);
    give_contents(*plan, walk, launch(plan, walk, backlog));
  }
  // This happens under the lock, or another thread's walk would take dying references for holders.
  detach(walk, actions);
  if (walk.entries.size() > kMaxKeptEntries) walk = {};
  stopwatch.lap(Counter::enqueue_ns);
  return backlog;
}

}  // namespace mlx_like::plan
