#pragma once

#include "mlx_like/plan/lower/draft.h"

namespace mlx_like::plan {

/// Roughly how long a GPU takes for a step at its present sizes, as the bytes that it could move
/// in that time. It adds no guard.
double cost_of(const Draft& draft, const Step& step);

}  // namespace mlx_like::plan
