#pragma once

#include <vector>

#include "mlx_like/plan/passes/emit.h"

namespace mlx_like::plan {

/// What a plan computes twice.
struct Rematerialized {
  /// The bytes of each value that is not kept.
  std::vector<Sym> values;
  size_t added_steps = 0;
};

/// Lowers a GPU's peak memory. A value that waits across the peak for a later reader, as an
/// activation does for the backward pass, is dropped and computed again before that reader:
///  - a float32 copy of halves, or the halves that a thin product reads in place of one, if one
///    kernel can make that from what is kept anyway;
///  - the values that are cheapest for their size, as far as the plan would not fit otherwise.
///
/// A value has the same bits the second time, so no result depends on these choices. No step may
/// read a value that can be rolled back. `allocated` is the sum of the buffers that the plan makes.
Rematerialized rematerialize(Draft& draft, std::vector<PlacedStep>& steps, Sym allocated);

}  // namespace mlx_like::plan
