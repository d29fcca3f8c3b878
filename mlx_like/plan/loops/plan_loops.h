#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "mlx_like/plan/lower/flatten.h"
#include "mlx_like/plan/passes/emit.h"

namespace mlx_like::plan {

/// Runs the passes from a lowered draft to its steps.
using FinishSteps = std::function<std::vector<PlacedStep>(Draft&)>;

/// Plans three iterations of each of the graph's loops, and stamps out the others. The steps and
/// the draft are those that lowering and finishing every item would give, but for the numbers of
/// symbols and buffers, and for the draft's own steps and expressions, which are the three's.
///
/// Null if that would spare too little, or if the iterations are not planned alike. The draft,
/// which has no buffers yet, then stays as it is.
std::optional<std::vector<PlacedStep>> plan_loops_once(const std::vector<Item>& items, Draft& draft,
                                                       const FinishSteps& finish);

}  // namespace mlx_like::plan
