#include "mlx_like/transforms/routine_rules.h"

#include "mlx_like/base/error.h"
#include "mlx_like/transforms/rules/rules.h"

namespace mlx_like {

const RoutineRules& rules_of(Routine routine) {
  if (routine == Routine::convolution) return kConvolutionRules;
  if (routine == Routine::factorisation) return kFactorisationRules;
  if (routine == Routine::fourier) return kFourierRules;
  if (routine == Routine::scan) return kScanRules;
  if (routine == Routine::sort) return kSortRules;
  if (routine == Routine::projection) return kProjectionRules;
  if (routine == Routine::attention) return kAttentionRules;
  if (routine == Routine::attention_gradients) return kAttentionGradientsRules;
  fail<std::logic_error>(name_of(routine), "This routine has no rules.");
}

}  // namespace mlx_like
