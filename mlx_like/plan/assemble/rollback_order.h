#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "mlx_like/plan/key/walk.h"
#include "mlx_like/plan/passes/emit.h"

namespace mlx_like::plan {

/// Drops the checks that no step makes.
void drop_unwritten_checks(Draft& draft, const std::vector<PlacedStep>& steps);

/// If there are commits, marks the checks that repeat an earlier one, as the scatter of an
/// embedding's gradient does. A rollback need not wait for them.
void find_repeated_checks(Draft& draft);

/// Whether any step reads a value that may be rolled back.
bool reads_committed_values(const Draft& draft, const std::vector<PlacedStep>& steps);

/// For the walk's node of each host call that an update depends on, the numbers of those commits.
using HostCalls = std::unordered_map<uint32_t, SmallVector<uint32_t>>;

HostCalls host_calls_of_commits(const Draft& draft, const Walk& walk);

/// Where among the steps each value may be rolled back: once it and its earlier value are stored,
/// the indices before its commit are checked, and its commit's host calls have run. That is as soon
/// as can be, so that the earlier values go one by one. Scalars, such as a count of steps, come
/// last, and so see every failure.
struct RollbackOrder {
  /// For each buffer that is a rollback's target, the step that the rollback follows.
  std::vector<std::optional<size_t>> of_buffer;
  /// For each step that reads such buffers, the last of those steps.
  std::vector<std::optional<size_t>> of_reader;

  /// Nothing if a step reads a value too early for that, which never happens in the draft's order.
  static std::optional<RollbackOrder> of(const Draft& draft, const std::vector<PlacedStep>& steps,
                                         const HostCalls& host_calls);
};

}  // namespace mlx_like::plan
