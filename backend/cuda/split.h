#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/cuda/driver/device.h"
#include "mlx_like/runtime/backend.h"

namespace mlx_like::cuda {

/// As Backend::split. It refuses while a partition of an earlier split lives, after a short wait.
std::vector<std::shared_ptr<Partition>> split(Gpu& gpu, std::span<const int> counts);

}  // namespace mlx_like::cuda
