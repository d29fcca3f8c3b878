#pragma once

#include <memory>

#include "backend/cuda/launch/launcher.h"

namespace mlx_like::cuda {

/// For a step of routines/thin_product.h, which outlives the launcher.
std::unique_ptr<Launcher> make_thin_launcher(const Target& target, const RoutineStep& step);

}  // namespace mlx_like::cuda
