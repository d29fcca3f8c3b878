#pragma once

#include <memory>

#include "backend/cuda/driver/device.h"
#include "mlx_like/runtime/backend.h"

namespace mlx_like::cuda {

/// The moment at which the stream's work so far ends. The stream's context must be current. About
/// once a second it sets the device's clock against the host's, which takes 2 ms at most.
std::shared_ptr<Timestamp> make_timestamp(Gpu& gpu, CUstream stream);

}  // namespace mlx_like::cuda
