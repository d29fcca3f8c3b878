#pragma once

#include "mlx_like/runtime/step.h"

namespace mlx_like::cpu {

void run_matmul(const MatmulStep& step, const Arguments& arguments);

}  // namespace mlx_like::cpu
