#pragma once

#include "mlx_like/transforms/sweep/routine_rules.h"

namespace mlx_like {

extern const RoutineRules kConvolutionRules;
extern const RoutineRules kFactorisationRules;
extern const RoutineRules kFourierRules;
extern const RoutineRules kRecurrenceRules;
extern const RoutineRules kRecurrenceGradientsRules;
extern const RoutineRules kScanRules;
extern const RoutineRules kSortRules;
extern const RoutineRules kProjectionRules;
extern const RoutineRules kAttentionRules;
extern const RoutineRules kAttentionGradientsRules;

}  // namespace mlx_like
