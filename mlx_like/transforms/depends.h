// Order between arrays that share no data.
#pragma once

#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// The inputs' values, as arrays whose evaluation evaluates the dependencies too. No derivative
/// passes to those.
std::vector<array> depends(const std::vector<array>& inputs,
                           const std::vector<array>& dependencies);

}  // namespace mlx_like
