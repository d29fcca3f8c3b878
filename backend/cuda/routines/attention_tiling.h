#pragma once

#include <string>

#include "backend/cuda/jit/grid.h"
#include "backend/cuda/routines/attention_kernel.h"

namespace mlx_like::cuda {

/// One of the kernels that attend by tiles, in the form that suits a step and a device.
class AttentionTiling {
 public:
  enum class Pass : uint8_t { result, query_gradients, key_gradients };

  /// Whether four warps multiply together (kernels/hopper/warpgroup_products.cuh).
  static bool works_in_groups(const Gpu& gpu, const RoutineStep& step);

  AttentionTiling(const Gpu& gpu, const RoutineStep& step, Pass pass);

  std::string source() const;
  Grid grid(const AttentionRun& run) const;

 private:
  void choose_for_warps();
  void choose_for_groups();
  uint32_t shared_bytes() const;

  const RoutineStep& step_;
  const AttentionOptions options_;
  const Pass pass_;
  const bool is_float_;
  const bool in_groups_;
  AttentionForm form_;
};

}  // namespace mlx_like::cuda
