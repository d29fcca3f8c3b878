#pragma once

#include "mlx_like/runtime/product.h"

namespace mlx_like::cpu {

/// For any product but a strided one.
void run_projection(const ProductRun& run);

}  // namespace mlx_like::cpu
