// The steps that run as kernels compiled by NVRTC.
#pragma once

#include <memory>
#include <string>

#include "backend/cuda/launcher.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like::cuda {

class Gpu;

/// The step outlives its launcher.
std::unique_ptr<Launcher> make_launcher(Gpu& gpu, const FusedStep& step);
std::unique_ptr<Launcher> make_launcher(Gpu& gpu, const ScatterStep& step);

/// NVRTC's version and path, or why it is missing.
std::string nvrtc_description();

}  // namespace mlx_like::cuda
