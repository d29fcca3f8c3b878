#pragma once

#include <memory>
#include <span>

#include "mlx_like/runtime/backend.h"

namespace mlx_like::simulated {

std::unique_ptr<Queue> make_queue(int device);
std::unique_ptr<Executable> prepare(std::span<const Step> steps);

}  // namespace mlx_like::simulated
