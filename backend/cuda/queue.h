#pragma once

#include <memory>

#include "backend/cuda/driver/device.h"
#include "mlx_like/runtime/backend.h"

namespace mlx_like::cuda {

/// A CUDA stream whose counter is an AtomicEvent and whose markers are CudaEvents. It leaves the
/// device's context current on the thread that gives it work.
std::unique_ptr<Queue> make_queue(Gpu& gpu);

}  // namespace mlx_like::cuda
