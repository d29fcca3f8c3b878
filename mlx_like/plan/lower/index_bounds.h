#pragma once

#include "mlx_like/plan/lower/draft.h"

namespace mlx_like::plan {

/// Whether the indices, an expression of this shape, are sure to lie on an axis of this extent.
/// Those that count along an axis of their own may be, and the positions that a sort gives.
bool are_in_range(Draft& draft, ExprId indices, const Syms& shape, Sym extent);

/// The buffer that `are_in_range` goes on to from this one, if it may be a copy of positions.
std::optional<BufferId> source_of_positions(const Draft& draft, BufferId id);

}  // namespace mlx_like::plan
