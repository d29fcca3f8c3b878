#pragma once

#include <vector>

#include "mlx_like/plan/passes/emit.h"

namespace mlx_like::plan {

/// Joins steps to products, where the backend `fuses`. Products of one x become one step, with the
/// kernel that reads their outputs, if it is elementwise or sums over a token's experts, and the
/// kernel that makes x, if it is small. So a gated MLP with its norm is two steps.
///
/// Only the plan's last steps take part, from where all are of one stream and none is an action:
/// to delay an earlier one could hold up the very work that one of its inputs waits for.
void fuse_products(Draft& draft, std::vector<PlacedStep>& steps);

}  // namespace mlx_like::plan
