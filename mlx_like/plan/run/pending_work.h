#pragma once

#include <span>

#include "mlx_like/plan/key/walk.h"
#include "mlx_like/runtime/host/locks.h"

namespace mlx_like::plan {

/// Walks the pending collectives that are due (graph/collectives.h) and then the roots, since a
/// plan runs its actions in the order of the walk. Returns how many were due.
///
/// A function call of which only some results are wanted is opened first, so that no more is
/// computed than was asked for. The scheduling lock is then released for a moment.
size_t walk_pending(Walk& walk, std::span<Node* const> roots, Destination destination,
                    std::unique_lock<Mutex>& lock, const Walk::Pause& pause = {});

}  // namespace mlx_like::plan
