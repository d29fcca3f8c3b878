#pragma once

#include <optional>

#include "backend/cpu/fused/loop_program.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like::cpu {

/// A FusedStep, ready to run with any arguments. The step must outlive it.
class FusedKernel {
 public:
  explicit FusedKernel(const FusedStep& step);

  /// Uses the pool if there is enough work.
  void run(const Arguments& arguments) const;

 private:
  const FusedStep& step_;
  const Loops& loops_ = best_loops();
  LoopProgram loop_program_;
  /// Of a program with several sweeps, the form that repeats no work.
  std::optional<LoopProgram> for_short_rows_;
};

}  // namespace mlx_like::cpu
