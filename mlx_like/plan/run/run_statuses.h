#pragma once

#include <memory>
#include <optional>
#include <span>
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

  struct GroupRollback {
    std::unique_ptr<RollbackTask> task;
    /// Of the checks that the task does not wait for, and leaves to a DeviceRollback.
    std::span<const BufferRef> words;
  };
  /// For the plan's next group of rollbacks, in the order of its stages.
  GroupRollback next_rollback() { return std::move(rollbacks_[next_rollback_++]); }

  const std::shared_ptr<UpdateOutcome>& outcome(uint32_t commit) const { return outcomes_[commit]; }

 private:
  IndexStatuses follow_checks(const Plan& plan, const Walk& walk, std::vector<IndexCheck> checks);
  IndexStatuses follow_commits(const Plan& plan, const Walk& walk, bool is_awaited);

  /// For each commit: the status of the indices that its rollbacks depend on.
  std::vector<IndexStatusRef> awaited_;
  std::vector<std::optional<IndexStatus::Parts>> splits_;
  std::vector<std::shared_ptr<UpdateOutcome>> outcomes_;
  std::vector<GroupRollback> rollbacks_;
  size_t next_rollback_ = 0;
  IndexStatuses indices_;
  IndexStatuses notices_;
};

}  // namespace mlx_like::plan
