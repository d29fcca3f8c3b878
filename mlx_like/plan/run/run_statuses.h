#pragma once

#include <memory>
#include <vector>

#include "mlx_like/plan/assemble/plan.h"
#include "mlx_like/plan/run/index_statuses.h"
#include "mlx_like/runtime/tasks/rollback.h"

namespace mlx_like::plan {

/// How the failures that are found late travel through one run of a plan: to the dependents of a
/// bad index, and from there no further than a commit, whose rollback tasks it makes.
class RunStatuses {
 public:
  /// `checks` has one for each of the plan's.
  RunStatuses(const Plan& plan, const Walk& walk, std::vector<IndexCheck> checks, bool is_awaited);

  // For a node's Contents.
  const IndexStatusRef& index_status(uint32_t node) const { return indices_.of(node); }
  const IndexStatusRef& notice(uint32_t node) const { return notices_.of(node); }

  /// The task for the plan's next group of rollbacks, in the order of its stages.
  std::unique_ptr<RollbackTask> next_rollback() { return std::move(tasks_[next_task_++]); }

  const std::shared_ptr<UpdateOutcome>& outcome(uint32_t commit) const { return outcomes_[commit]; }

 private:
  IndexStatuses follow_checks(const Plan& plan, const Walk& walk, std::vector<IndexCheck> checks,
                              bool is_awaited);
  IndexStatuses follow_commits(const Plan& plan, const Walk& walk);

  /// For each commit: the status of the indices that its rollbacks wait for, if they may.
  std::vector<IndexStatusRef> awaited_;
  std::vector<std::shared_ptr<UpdateOutcome>> outcomes_;
  std::vector<std::unique_ptr<RollbackTask>> tasks_;
  size_t next_task_ = 0;
  IndexStatuses indices_;
  IndexStatuses notices_;
};

}  // namespace mlx_like::plan
