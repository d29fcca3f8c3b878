#pragma once

#include "mlx_like/plan/lower/flatten.h"

namespace mlx_like::plan {

/// Where attention for few queries has keys or values that `dequantize` makes, gives it their
/// codes, scales and biases instead. They are then unpacked only if something else needs them.
void read_packed_keys_in_place(FlatGraph& graph);

}  // namespace mlx_like::plan
