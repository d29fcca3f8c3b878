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
    : indices_(follow_checks(plan, walk, std::move(checks))),
      notices_(follow_commits(plan, walk, is_awaited)) {}

IndexStatuses RunStatuses::follow_checks(const Plan& plan, const Walk& walk,
                                         std::vector<IndexCheck> checks) {
  if (plan.commit_count == 0)
    return IndexStatuses::of_checks(plan.check_flow, walk, std::move(checks), /*reports=*/true);

  std::vector<IndexCheck> firsts = checks;
  for (size_t i = 0; i < firsts.size(); ++i) {
    if (const std::optional<uint32_t> first = plan.checks[i].repeats) firsts[i] = checks[*first];
  }
  const bool has_repeats = std::ranges::any_of(
      plan.checks, [](const PlannedCheck& check) { return check.repeats.has_value(); });
  IndexStatuses all = IndexStatuses::of_checks(plan.check_flow, walk, std::move(checks),
                                               /*reports=*/true);
  std::optional<IndexStatuses> early;
  if (has_repeats)
    early.emplace(IndexStatuses::of_checks(plan.check_flow, walk, std::move(firsts),
                                           /*reports=*/false));
  for (size_t i = 0; i < plan.commit_count; ++i)
    awaited_.push_back((early ? *early : all).of_commit(i));
  return all;
}

IndexStatuses RunStatuses::follow_commits(const Plan& plan, const Walk& walk, bool is_awaited) {
  std::vector<IndexStatusRef> statuses;
  for (size_t i = 0; i < plan.commit_count; ++i) {
    // The failure of the indices is the very one that the loss has, so that one reading serves
    // both.
    IndexStatusRef indices = awaited_[i] ? indices_.of_commit(i) : nullptr;
    outcomes_.push_back(std::make_shared<UpdateOutcome>());
    statuses.push_back(IndexStatus::of_update(std::move(indices), outcomes_.back()));
  }
  std::vector<Worker*> last_workers(plan.commit_count);
  splits_.resize(plan.commit_count);
  for_each_group(plan, [&](const Plan::Rollbacks& group) {
    IndexStatusRef indices = awaited_[group.commit];
    std::span<const BufferRef> words;
    // The caller sees to the launches on a stream that another framework shares, so it would wait.
    if (group.worker->is_shared() && !is_awaited) {
      std::optional<IndexStatus::Parts>& parts = splits_[group.commit];
      if (!parts) parts = IndexStatus::split(indices);
      indices = parts->on_host;
      words = parts->words;
    }
    rollbacks_.push_back(
        {std::make_unique<RollbackTask>(*group.worker, std::move(indices), outcomes_[group.commit]),
         words});
    last_workers[group.commit] = group.worker.get();
  });
  IndexStatuses notices = IndexStatuses::of_notices(plan.notice_flow, walk, statuses);
  // Watching also settles them, so that the chain of a loop that never reads stays short.
  for (size_t i = 0; i < plan.commit_count; ++i)
    last_workers[i]->unread_failures().watch(notices.of_commit(i));
  return notices;
}

}  // namespace mlx_like::plan
