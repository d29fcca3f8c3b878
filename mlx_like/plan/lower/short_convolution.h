#pragma once

#include <optional>

#include "mlx_like/plan/lower/lowering.h"

namespace mlx_like::plan {

/// On a GPU, a depthwise convolution of a sequence, with a few taps and no padding, is a sum of
/// shifted rows. As an expression it fuses with its bias and activation. Null for any other
/// routine.
std::optional<Value> lower_short_convolution(const Lowering& l);

}  // namespace mlx_like::plan
