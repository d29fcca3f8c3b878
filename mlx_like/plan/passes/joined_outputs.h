#pragma once

#include "mlx_like/plan/lower/draft.h"

namespace mlx_like::plan {

/// Has attention's gradients stored straight into a concatenation, where a kernel would only copy
/// them there. That is the cotangent of a projection whose result was split into queries, keys and
/// values.
void join_outputs_in_place(Draft& draft);

}  // namespace mlx_like::plan
