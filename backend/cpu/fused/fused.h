#pragma once

#include <optional>

#include "backend/cpu/fused/loop_program.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like::cpu {

/// A program, ready to run for any step that has it.
class FusedKernel {
 public:
  explicit FusedKernel(const Program& program);

  /// Uses the pool if there is enough work.
  void run(const FusedStep& step, const Arguments& arguments) const;

 private:
  const Loops& loops_ = best_loops();
  LoopProgram loop_program_;
  /// Of a program with several sweeps, the form that repeats no work.
  std::optional<LoopProgram> for_short_rows_;
};

}  // namespace mlx_like::cpu
