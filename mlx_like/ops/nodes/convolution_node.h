#pragma once

#include "mlx_like/ops/nodes/routine.h"
#include "mlx_like/runtime/routines/convolution.h"

namespace mlx_like::nodes {

/// The part `made`, of this shape, from the other two in their order. Any of them may be empty.
array convolution(Convolution::Part made, const array& first, const array& second, Shape shape,
                  Integers parameters, StreamOrDevice s = {});

}  // namespace mlx_like::nodes
