// A GPU's fast products of half types need every line of each matrix to start on a vector.
#pragma once

#include <optional>

#include "mlx_like/plan/lower/lowering.h"

namespace mlx_like::plan {

/// Adds a step that has no output yet, with padded lines for each matrix that needs them. Does
/// nothing if none does, or if the product is too small to repay a copy.
std::optional<Value> lower_with_padding(const Lowering& l, MatmulStep step, const Syms& shape);

}  // namespace mlx_like::plan
