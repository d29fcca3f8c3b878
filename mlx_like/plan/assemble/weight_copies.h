#pragma once

#include <vector>

#include "mlx_like/plan/passes/emit.h"

namespace mlx_like::plan {

/// Starts a training step on one GPU stream with the elementwise kernels that read only the weights
/// which it updates, such as the casts of mixed precision. Together they run side by side, whereas
/// each would take a launch's latency between two products. Their results must wait for the
/// backward pass anyway, so that the peak does not rise.
///
/// `bytes` is as for `reorder`.
void copy_weights_first(const Draft& draft, std::vector<PlacedStep>& steps,
                        const std::vector<int64_t>& bytes);

}  // namespace mlx_like::plan
