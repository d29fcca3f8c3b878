#pragma once

#include "mlx_like/plan/lower/flatten.h"

namespace mlx_like::plan {

/// Hands to matmuls the work that would cost a pass over their result, where the backend
/// `adds_biases` or `widens`. Nobody else may see the values in between.
///
/// - A product plus a vector, in the operands' dtype, becomes one item: the product's node, with
///   the vector as a third input. It stands where the sum stood, after all that makes the vector.
/// - A half product that is stored as float32, perhaps through views, is not rounded first.
void fold_epilogues(FlatGraph& graph);

}  // namespace mlx_like::plan
