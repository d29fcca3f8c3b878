#pragma once

#include "backend/cuda/driver/device.h"

namespace mlx_like::cuda {

/// Lets `gpu` reach the memory of `peer`, if the hardware can. Without that, the driver passes
/// copies between the two through the host. Only the first call for a pair does anything.
void offer_peer_access(Gpu& gpu, Gpu& peer);

}  // namespace mlx_like::cuda
