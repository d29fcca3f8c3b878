#pragma once

#include <memory>

#include "mlx_like/runtime/backend.h"

namespace mlx_like::simulated {

std::unique_ptr<Queue> make_queue(int device, const QueueOptions& options);
std::shared_ptr<SharedCounter> make_counter();

}  // namespace mlx_like::simulated
