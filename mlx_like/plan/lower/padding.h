// If a backend `needs_whole_vectors`, every line of each matrix of halves should start on a vector,
// and be a whole number of vectors long.
#pragma once

#include <optional>

#include "mlx_like/plan/lower/lowering.h"

namespace mlx_like::plan {

/// Adds a strided product that has no output yet, in a form that has such lines. Does nothing if it
/// has them already, or if it is too small to repay a copy. The value may have padded rows.
std::optional<Value> lower_with_padding(const Lowering& l, ProductStep step, const Syms& shape);

}  // namespace mlx_like::plan
