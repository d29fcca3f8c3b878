#pragma once

#include <memory>
#include <span>
#include <vector>

#include "mlx_like/graph/contents.h"
#include "mlx_like/plan/plan.h"

namespace mlx_like::plan {

/// Gives each result of a run the index checks of its own ancestors: those that the run makes, and
/// those of its leaves that are not yet known to be clean. So a bad index, which is found late,
/// reaches exactly the values that depend on it.
void hand_down_checks(const Plan& plan, const Walk& walk, const std::vector<StorageRef>& storages,
                      std::span<const std::unique_ptr<Contents>> results);

}  // namespace mlx_like::plan
