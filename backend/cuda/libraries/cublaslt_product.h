#pragma once

#include <memory>

#include "backend/cuda/libraries/product.h"

namespace mlx_like::cuda {

/// Whether MLX_ENABLE_TF32 lets float32 products round their factors to TF32.
bool allows_tf32();

/// Throws DeviceError if cuBLASLt has no algorithm for the shape.
std::shared_ptr<const Product> make_cublaslt_product(Gpu& gpu, const ProductShape& shape);

}  // namespace mlx_like::cuda
