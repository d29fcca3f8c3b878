#include "mlx_like/transforms/rules/rules.h"

#include "mlx_like/base/error.h"

namespace mlx_like {

const RoutineRules& rules_of(Routine routine) {
  switch (routine) {
    case Routine::scan:
      return kScanRules;
    case Routine::sort:
      return kSortRules;
    case Routine::convolution:
      return kConvolutionRules;
    case Routine::fourier:
      return kFourierRules;
    case Routine::factorisation:
      return kFactorisationRules;
    case Routine::attention:
      return kAttentionRules;
    case Routine::attention_gradients:
      return kAttentionGradientsRules;
    case Routine::projection:
      return kProjectionRules;
    case Routine::recurrence:
      return kRecurrenceRules;
    case Routine::recurrence_gradients:
      return kRecurrenceGradientsRules;
    case Routine::thin_product:
      break;
  }
  fail<std::logic_error>("transform", "No node can run the routine ", name_of(routine), ".");
}

}  // namespace mlx_like
