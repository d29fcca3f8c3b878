#pragma once

#include <memory>

#include "backend/cuda/launch/launcher.h"

namespace mlx_like::cuda::projection {

/// The product by one of the step's shared, packed weights, which it unpacks for cuBLASLt.
std::unique_ptr<Launcher> make_unpacking_launcher(const Target& target, const ProductStep& step,
                                                  size_t index);

}  // namespace mlx_like::cuda::projection
