#pragma once

#include <memory>
#include <vector>

#include "mlx_like/plan/plan.h"
#include "mlx_like/runtime/storage.h"

namespace mlx_like::plan {

/// Binds a plan to the walk's leaves and to its parameters, on which the tape has run, and queues
/// its segments and the transfers between them. Returns the Storage of each slot that a result or a
/// check names. Needs the scheduling lock.
std::vector<StorageRef> launch(const std::shared_ptr<const Plan>& plan, const Walk& walk,
                               Backlog& backlog);

}  // namespace mlx_like::plan
