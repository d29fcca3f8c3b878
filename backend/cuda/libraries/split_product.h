// Float32 products on tensor cores, which kernels/split/parameters.h describes.
#pragma once

#include <memory>
#include <string>

#include "backend/cuda/libraries/product.h"

namespace mlx_like::cuda {

/// Null unless the shape is float32, and on this card faster so than by plain multiplication.
std::shared_ptr<const Product> make_split_product(Gpu& gpu, const ProductShape& shape);

std::string splitting_source();
std::string split_product_source(int compute_capability);

}  // namespace mlx_like::cuda
