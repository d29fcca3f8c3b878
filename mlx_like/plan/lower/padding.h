// A GPU's fast products of half types need every line of each matrix to start on a vector, and to
// be a whole number of vectors long.
#pragma once

#include <optional>

#include "mlx_like/plan/lower/lowering.h"

namespace mlx_like::plan {

/// Adds a step that has no output yet, in a form that has such lines. Does nothing if it has them
/// already, or if the product is too small to repay a copy. The value may have padded rows.
std::optional<Value> lower_with_padding(const Lowering& l, MatmulStep step, const Syms& shape);

}  // namespace mlx_like::plan
