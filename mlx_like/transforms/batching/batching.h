#pragma once

#include "mlx_like/transforms/batching/vmap_rules.h"
#include "mlx_like/transforms/function.h"

namespace mlx_like {

/// The outputs for all the examples of a function that is written for one. It is called once, with
/// placeholders for the inputs that are mapped.
Batch apply_to_batch(const Function& function, const Batch& inputs);

}  // namespace mlx_like
