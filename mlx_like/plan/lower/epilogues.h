#pragma once

#include "mlx_like/plan/lower/flatten.h"

namespace mlx_like::plan {

/// Hands to a GPU's matrix products the work that would cost a pass over their result. Nobody else
/// may see the values in between.
///
/// - A product plus a vector, in the operands' dtype, becomes one item: the product's node, with
///   the vector as a third input.
/// - A half product that is stored as float32, perhaps through views, is not rounded first.
void fold_epilogues(FlatGraph& graph);

}  // namespace mlx_like::plan
