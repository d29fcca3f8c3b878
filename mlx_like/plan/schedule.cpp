#include "mlx_like/plan/schedule.h"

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

/// Nothing is destroyed before the end, since the walk does not keep its nodes alive.
void drop_inputs(const Walk& walk) {
  std::vector<Inputs> dropped;
  for (const Walk::Entry& entry : walk.entries) {
    Node& node = *entry.node;
    if (!node.inputs.empty() && node.trace < walk.oldest_trace &&
        node.contents.load(std::memory_order_relaxed) != nullptr) {
      dropped.push_back(std::move(node.inputs));
    }
  }
}

}  // namespace

void schedule(std::span<Node* const> roots, Destination destination) {
  static auto* const scheduler = new Scheduler;
  Walk& walk = scheduler->walk;
  const std::lock_guard lock(scheduling_mutex());
  Stopwatch stopwatch;
  walk.run(roots, destination);
  if (walk.has_work()) {
    const std::shared_ptr<const Plan> plan = scheduler->plans.plan_for(walk);
    stopwatch.lap(Counter::lookup_ns);
    give_contents(*plan, walk, launch(plan, walk));
  }
  // This happens under the lock, or another thread's walk would take dying references for holders.
  drop_inputs(walk);
  if (walk.entries.size() > kMaxKeptEntries) walk = {};
  stopwatch.lap(Counter::enqueue_ns);
}

}  // namespace mlx_like::plan
