#pragma once

#include <memory>

#include "mlx_like/runtime/action.h"
#include "mlx_like/runtime/custom_kernel.h"

namespace mlx_like::cuda {

/// An action that compiles or loads the kernel when it runs, and launches it. Throws
/// std::invalid_argument if the device cannot have such a launch. It starts no device.
std::shared_ptr<const Action> make_custom_kernel(const CustomKernel& kernel);

}  // namespace mlx_like::cuda
