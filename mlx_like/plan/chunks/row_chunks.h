#pragma once

#include "mlx_like/plan/lower/draft.h"
#include "mlx_like/plan/lower/flatten.h"

namespace mlx_like::plan {

/// Rewrites each chain (row_chains.h) as copies of itself that take a part of the rows each. So a
/// loss and its gradients need only one chunk of the logits at a time. What leaves a chain is
/// joined again, or summed over the chunks in float32 or wider.
///
/// The chunks depend on shapes alone. The items are no longer in the order of their origins.
void split_into_row_chunks(FlatGraph& graph, Draft& draft);

}  // namespace mlx_like::plan
