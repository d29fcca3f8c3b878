#pragma once

#include <string>

#include "backend/cuda/kernels/attention/tile_parameters.h"
#include "backend/cuda/routines/attention_kernel.h"

namespace mlx_like::cuda {

/// Whether four warps multiply together, as hopper/attention/pipeline.cuh has them.
bool attends_in_groups(const Gpu& gpu, const RoutineStep& step);
/// Whether float32 operands are split into parts for tensor cores (attention/splitting.cuh).
bool attends_with_parts(const Gpu& gpu, const RoutineStep& step);

/// One of the kernels that attend by tiles, in the form that suits a step and a device.
struct TileForm {
  /// One that `mends` works in plain float32, on the results that parts have spoilt.
  TileForm(const Gpu& gpu, const RoutineStep& step, TilePass pass, bool mends = false);

  int own_count() const { return shares.warps * shares.rows; }
  int value_parts() const { return value_part < options.value_width ? 2 : 1; }
  uint32_t threads() const;
  uint32_t shared_bytes() const;
  /// Of a row of features and one of values, in shared memory.
  int pair_bytes() const { return row_bytes(options.width) + row_bytes(value_part); }
  std::string source() const;

  const RoutineStep& routine;
  const AttentionOptions options;
  const TilePass pass;
  const bool mends, in_groups, has_parts;
  AttentionForm shares;
  /// The steps that shared memory holds.
  int stages = 2;
  /// The columns of the values that one block takes.
  int value_part = options.value_width;

 private:
  void choose_for_warps();
  void choose_for_groups();
  void choose_for_warps_with_parts();
  void choose_for_groups_with_parts();
  void take_half_of_values_above(int width);
  int widest() const;
  int row_bytes(int width) const;
};

}  // namespace mlx_like::cuda
