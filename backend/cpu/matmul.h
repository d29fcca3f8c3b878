#pragma once

#include "mlx_like/runtime/step.h"

namespace mlx_like::cpu {

/// For a strided product. The sums of halves start from the bias, unless that is null.
void run_matmul(const ProductStep& step, const Access* bias, const Arguments& arguments);

}  // namespace mlx_like::cpu
