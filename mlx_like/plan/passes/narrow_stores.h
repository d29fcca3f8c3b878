#pragma once

#include "mlx_like/plan/lower/draft.h"

namespace mlx_like::plan {

/// Keeps the same values in fewer bytes, with the same kernels and never more traffic:
///  - a half that was widened to float32 is stored as the half, if only kernels read it;
///  - where several kernels round a float32 buffer to one half value, the first stores that value
///    for the others;
///  - a value that one kernel stores twice is stored once.
void narrow_stores(Draft& draft);

}  // namespace mlx_like::plan
