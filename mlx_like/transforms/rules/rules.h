#pragma once

#include "mlx_like/transforms/routine_rules.h"

namespace mlx_like {

extern const RoutineRules kConvolutionRules;

}  // namespace mlx_like
