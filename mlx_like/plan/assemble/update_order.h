#pragma once

#include <vector>

#include "mlx_like/plan/passes/emit.h"

namespace mlx_like::plan {

/// Lets an optimizer on the CPU overlap the next forward pass as well as this backward pass.
///
/// The gradients arrive from the last layer to the first, and the next step needs the weights in
/// the opposite order. So of the updates whose gradients have arrived, the CPU takes the one that
/// is needed first. The order is fixed for a CPU that takes as long as the GPU in all, and then
/// suits a faster or slower one too: what is left after the backward pass is spread over all the
/// layers.
///
/// It applies only if the parameter `is_awaited` is 0, since a caller that waits for each step
/// is served best in the order of arrival. No update is put behind an action, or behind a step of
/// another stream that may have to wait. `bytes` is as for `reorder`.
void order_updates(Draft& draft, std::vector<PlacedStep>& steps, const std::vector<int64_t>& bytes,
                   Sym is_awaited);

}  // namespace mlx_like::plan
