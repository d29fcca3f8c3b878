#pragma once

#include <string>

#include "backend/cuda/jit/grid.h"
#include "backend/cuda/routines/attention_kernel.h"

namespace mlx_like::cuda {

/// One of the kernels that attend by tiles, in the form that suits a step and a device.
class AttentionTiling {
 public:
  enum class Pass : uint8_t { result, query_gradients, key_gradients };
  /// As the structs of kernels/warp_products.cuh and warpgroup_products.cuh.
  enum class Products : uint8_t { alone, in_groups, in_groups_from_registers };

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
  AttentionForm form_;
  Products products_ = Products::alone;
};

}  // namespace mlx_like::cuda
