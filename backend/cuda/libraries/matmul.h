#pragma once

#include <memory>

#include "backend/cuda/launch/launcher.h"

namespace mlx_like::cuda {

/// Runs the step as products (product.h). float32 is exact to float32, unless MLX_ENABLE_TF32=1.
std::unique_ptr<Launcher> make_launcher(const Target& target, const MatmulStep& step);

}  // namespace mlx_like::cuda
