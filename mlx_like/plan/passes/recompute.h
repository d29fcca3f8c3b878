#pragma once

#include "mlx_like/plan/lower/draft.h"

namespace mlx_like::plan {

/// Makes kernels compute a stored value again, where none of them reads more bytes for it. Nothing
/// reads the store then. So a backward pass keeps an activation's input and a norm's statistics,
/// and none of the steps between.
void recompute_instead_of_loading(Draft& draft);

}  // namespace mlx_like::plan
