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

RunStatuses::RunStatuses(const Plan& plan, const Walk& walk, std::vector<IndexCheck> checks,
                         bool is_awaited)
    : indices_(follow_checks(plan, walk, std::move(checks), is_awaited)),
      notices_(follow_commits(plan, walk)) {}

IndexStatuses RunStatuses::follow_checks(const Plan& plan, const Walk& walk,
                                         std::vector<IndexCheck> checks, bool is_awaited) {
  if (plan.commit_count == 0)
    return IndexStatuses::of_checks(plan.check_flow, walk, std::move(checks), {}, /*reports=*/true);

  // The caller sees to the launches on a stream that another framework shares. That device may be
  // parked on a signal that the same caller gives later, unless it waits for the results anyway.
  std::vector<bool> may_wait(plan.commit_count, true);
  for_each_group(plan, [&](const Plan::Rollbacks& group) {
    if (group.worker->is_shared() && !is_awaited) may_wait[group.commit] = false;
  });

  std::vector<IndexCheck> firsts = checks;
  for (size_t i = 0; i < firsts.size(); ++i) {
    if (const std::optional<uint32_t> first = plan.checks[i].repeats) firsts[i] = checks[*first];
  }
  const bool has_repeats = std::ranges::any_of(
      plan.checks, [](const PlannedCheck& check) { return check.repeats.has_value(); });
  IndexStatuses all = IndexStatuses::of_checks(plan.check_flow, walk, std::move(checks), may_wait,
                                               /*reports=*/true);
  std::optional<IndexStatuses> early;
  if (has_repeats)
    early.emplace(IndexStatuses::of_checks(plan.check_flow, walk, std::move(firsts), may_wait,
                                           /*reports=*/false));
  for (size_t i = 0; i < plan.commit_count; ++i) {
    awaited_.push_back(may_wait[i] ? (early ? *early : all).of_commit(i) : nullptr);
  }
  return all;
}

IndexStatuses RunStatuses::follow_commits(const Plan& plan, const Walk& walk) {
  std::vector<IndexStatusRef> statuses;
  for (size_t i = 0; i < plan.commit_count; ++i) {
    // The failure of the indices is the very one that the loss has, so that one reading serves
    // both.
    IndexStatusRef indices = awaited_[i] ? indices_.of_commit(i) : nullptr;
    outcomes_.push_back(std::make_shared<UpdateOutcome>());
    statuses.push_back(IndexStatus::of_update(std::move(indices), outcomes_.back()));
  }
  std::vector<Worker*> last_workers(plan.commit_count);
  for_each_group(plan, [&](const Plan::Rollbacks& group) {
    tasks_.push_back(std::make_unique<RollbackTask>(*group.worker, awaited_[group.commit],
                                                    outcomes_[group.commit]));
    last_workers[group.commit] = group.worker.get();
  });
  IndexStatuses notices = IndexStatuses::of_notices(plan.notice_flow, walk, statuses);
  // Watching also settles them, so that the chain of a loop that never reads stays short.
  for (size_t i = 0; i < plan.commit_count; ++i)
    last_workers[i]->unread_failures().watch(notices.of_commit(i));
  return notices;
}

}  // namespace mlx_like::plan
