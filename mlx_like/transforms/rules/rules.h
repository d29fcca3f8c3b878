#pragma once

#include "mlx_like/transforms/routine_rules.h"

namespace mlx_like {

extern const RoutineRules kConvolutionRules;
extern const RoutineRules kScanRules;
extern const RoutineRules kSortRules;

}  // namespace mlx_like
