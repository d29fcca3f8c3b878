#pragma once

#include "mlx_like/plan/passes/thin/parts.h"

namespace mlx_like::plan {

/// Has a short sum store what the kernels after it would make of its result, and says whether it
/// could. The step is a thin product that is all of float32 yet, for this position in the draft.
bool narrow_expansion(Draft& draft, const Readers& readers, RoutineStep& step, size_t position);

}  // namespace mlx_like::plan
