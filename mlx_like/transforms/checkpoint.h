// Trading time for memory in a gradient.
#pragma once

#include "mlx_like/transforms/function.h"

namespace mlx_like {

/// The same function, whose gradient computes the intermediate values again instead of keeping
/// them. It repeats the recorded ops, with the same random numbers, and does not call `function`.
Function checkpoint(Function function);

}  // namespace mlx_like
