#pragma once

#include <memory>

#include "mlx_like/plan/assemble/plan.h"
#include "mlx_like/runtime/backlog.h"

namespace mlx_like::plan {

/// Whether the GPU's kernels visit so few points that they may reach the slot across the bus.
bool is_light(const Plan::Slot& slot, const Walk& walk);

/// Where a slot that is not a leaf is made.
Place home_of(const Plan::Slot& slot, const Walk& walk);

/// Binds a plan to the walk's leaves and to its parameters, on which the formulas has run, queues
/// its segments and the transfers between them, and gives its results their contents. Needs the
/// scheduling lock.
void launch(const std::shared_ptr<const Plan>& plan, const Walk& walk, Backlog& backlog,
            bool is_awaited);

}  // namespace mlx_like::plan
