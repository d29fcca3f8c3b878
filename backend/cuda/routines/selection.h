#pragma once

#include <memory>

#include "backend/cuda/launch/launcher.h"

namespace mlx_like::cuda {

/// For a step of Routine::sort that selects. The step outlives it.
std::unique_ptr<Launcher> make_selection_launcher(const Target& target, const RoutineStep& step);

}  // namespace mlx_like::cuda
