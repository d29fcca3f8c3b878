#include "mlx_like/plan/run/run_statuses.h"

#include <algorithm>

namespace mlx_like::plan {
namespace {

template <class Visit>
void for_each_group(const Plan& plan, const Visit& visit) {
  for (const Plan::Stage& stage : plan.stages) {
    for (const Plan::Rollbacks& group : stage.rollbacks) visit(group);
  }
}

}  // namespace

RunStatuses::RunStatuses(const Plan& plan, const Walk& walk,
                         std::vector<IndexStatuses::NodeCheck> checks, bool is_awaited)
    : indices_(follow_checks(plan, walk, std::move(checks), is_awaited)),
      notices_(follow_commits(plan, walk)) {}

IndexStatuses RunStatuses::follow_checks(const Plan& plan, const Walk& walk,
                                         std::vector<IndexStatuses::NodeCheck> checks,
                                         bool is_awaited) {
  if (plan.commits.empty())
    return IndexStatuses::of_checks(walk, std::move(checks), {}, /*reports=*/true);

  // The caller sees to the launches on a stream that another framework shares. That device may be
  // parked on a signal that the same caller gives later, unless it waits for the results anyway.
  may_wait_.assign(plan.commits.size(), true);
  for_each_group(plan, [&](const Plan::Rollbacks& group) {
    if (group.worker->is_shared() && !is_awaited) may_wait_[group.commit] = false;
  });
  std::vector<bool> is_rolled_back(walk.entries.size());
  for_each_group(plan, [&](const Plan::Rollbacks& group) {
    for (const Rollback& value : group.values) is_rolled_back[value.node] = may_wait_[group.commit];
  });

  std::vector<IndexStatuses::NodeCheck> firsts = checks;
  for (size_t i = 0; i < firsts.size(); ++i) {
    if (const std::optional<uint32_t> first = plan.checks[i].repeats)
      firsts[i].check = checks[*first].check;
  }
  const bool has_repeats = std::ranges::any_of(
      plan.checks, [](const PlannedCheck& check) { return check.repeats.has_value(); });
  IndexStatuses all =
      IndexStatuses::of_checks(walk, std::move(checks), is_rolled_back, /*reports=*/true);
  std::optional<IndexStatuses> early;
  if (has_repeats)
    early = IndexStatuses::of_checks(walk, std::move(firsts), is_rolled_back, /*reports=*/false);
  for (size_t i = 0; i < plan.commits.size(); ++i) {
    const Node& commit = *walk.entries[plan.commits[i]].node;
    awaited_.push_back(may_wait_[i] ? (early ? *early : all).of_update(commit) : nullptr);
  }
  return all;
}

IndexStatuses RunStatuses::follow_commits(const Plan& plan, const Walk& walk) {
  std::vector<IndexStatuses::NodeStatus> statuses;
  for (const uint32_t node : plan.commits) {
    // The failure of the indices is the very one that the loss has, so that one reading serves
    // both.
    IndexStatusRef indices =
        awaited_[outcomes_.size()] ? indices_.of_update(*walk.entries[node].node) : nullptr;
    outcomes_.push_back(std::make_shared<UpdateOutcome>());
    statuses.push_back({node, IndexStatus::of_update(std::move(indices), outcomes_.back())});
  }
  std::vector<Worker*> last_workers(plan.commits.size());
  for_each_group(plan, [&](const Plan::Rollbacks& group) {
    tasks_.push_back(std::make_unique<RollbackTask>(*group.worker, awaited_[group.commit],
                                                    outcomes_[group.commit]));
    last_workers[group.commit] = group.worker.get();
  });
  IndexStatuses notices = IndexStatuses::of_notices(walk, statuses);
  // Watching also settles them, so that the chain of a loop that never reads stays short.
  for (size_t i = 0; i < plan.commits.size(); ++i)
    last_workers[i]->unread_failures().watch(notices.of(plan.commits[i]));
  return notices;
}

}  // namespace mlx_like::plan
