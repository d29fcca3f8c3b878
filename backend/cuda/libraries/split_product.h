// Float32 products on tensor cores, which kernels/split/parameters.h describes.
#pragma once

#include <memory>

#include "backend/cuda/libraries/product.h"

namespace mlx_like::cuda {

/// Null unless the shape is float32, and on this card faster so than by plain multiplication.
std::shared_ptr<const Product> make_split_product(Gpu& gpu, const ProductShape& shape);

}  // namespace mlx_like::cuda
