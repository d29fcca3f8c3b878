// The steps that run as kernels compiled by NVRTC.
#pragma once

#include <memory>
#include <string>

#include "backend/cuda/launch/launcher.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like::cuda {

/// The step outlives its launcher.
std::unique_ptr<Launcher> make_launcher(const Target& target, const FusedStep& step);
std::unique_ptr<Launcher> make_launcher(const Target& target, const ScatterStep& step);

/// NVRTC's version and path, or why it is missing.
std::string nvrtc_description();

}  // namespace mlx_like::cuda
