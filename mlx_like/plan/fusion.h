#pragma once

#include "mlx_like/plan/draft.h"

namespace mlx_like::plan {

/// Moves the one store of `guest` into `host`, an earlier kernel that makes some of its inputs, and
/// says whether that was possible. The guest then takes those inputs from registers.
///
/// The two must sweep the same space, or the guest must have one point for each row that the host
/// reduces. That is how a chain with several outputs, a reduction with its epilogue, and several
/// reductions over one row each become one kernel.
bool fuse(Draft& draft, Kernel& host, const Kernel& guest);

}  // namespace mlx_like::plan
