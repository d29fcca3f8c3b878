// Projections by cuBLASLt.
#pragma once

#include <memory>

#include "backend/cuda/launch/launcher.h"

namespace mlx_like::cuda::projection {

/// For one shared matrix that is packed, or dense with biases.
std::unique_ptr<Launcher> make_library_launcher(const Target& target, const RoutineStep& step);

}  // namespace mlx_like::cuda::projection
