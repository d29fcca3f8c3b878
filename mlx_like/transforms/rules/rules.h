#pragma once

#include "mlx_like/transforms/routine_rules.h"

namespace mlx_like {

extern const RoutineRules kConvolutionRules;
extern const RoutineRules kScanRules;
extern const RoutineRules kSortRules;
extern const RoutineRules kProjectionRules;

}  // namespace mlx_like
