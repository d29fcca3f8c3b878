#pragma once

#include "mlx_like/runtime/step.h"

namespace mlx_like::cpu {

void run_scatter(const ScatterStep& step, const Arguments& arguments);

}  // namespace mlx_like::cpu
