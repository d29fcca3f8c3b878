#pragma once

#include <memory>

#include "backend/cuda/launch/launcher.h"

namespace mlx_like::cuda {

/// Runs a strided product as Products (product.h), with its bias but with no other epilogue.
/// float32 is exact to float32, unless MLX_ENABLE_TF32=1.
std::unique_ptr<Launcher> make_matmul_launcher(const Target& target, const ProductStep& step);

}  // namespace mlx_like::cuda
