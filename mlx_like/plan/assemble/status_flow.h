#pragma once

#include <cstdint>
#include <vector>

#include "mlx_like/plan/lower/draft.h"

namespace mlx_like::plan {

/// How each run joins the statuses of its values (runtime/tasks/index_status.h). A chain of ops
/// that adds nothing to a status has no instruction.
struct StatusFlow {
  /// Number 0 is no status, and instruction i makes number i + 1.
  struct Instruction {
    enum class Code : uint8_t {
      leaf,  ///< that of the walk's entry `a`
      join,  ///< `a` and `b`
      own,   ///< `a`, and that of the plan's check or commit `which`
    };
    Code code;
    uint32_t a = 0;
    uint32_t b = 0;
    uint32_t which = 0;
  };

  /// From the checks and the leaves to their dependents, and no further than a commit.
  static StatusFlow of_checks(const Draft& draft);
  /// From the commits, and the notices of the leaves (graph/contents.h).
  static StatusFlow of_notices(const Draft& draft);

  std::vector<Instruction> instructions;
  std::vector<uint32_t> of_entry;
  /// For each commit: the statuses of its new values for checks, and its own for notices.
  std::vector<std::vector<uint32_t>> of_commit;
};

}  // namespace mlx_like::plan
