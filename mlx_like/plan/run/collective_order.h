#pragma once

#include <span>

#include "mlx_like/plan/key/walk.h"

namespace mlx_like::plan {

/// Walks the pending collectives that are due (graph/collectives.h) and then the roots, since a
/// plan runs its actions in the order of the walk. Returns how many were due.
size_t walk_with_collectives(Walk& walk, std::span<Node* const> roots, Destination destination);

}  // namespace mlx_like::plan
