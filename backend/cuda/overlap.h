#pragma once

#include <span>
#include <vector>

#include "mlx_like/runtime/step.h"

namespace mlx_like::cuda {

/// For each step, whether it may run beside those before it, back to the last that may not. The
/// answer holds for every run, since the same buffers always share memory.
std::vector<bool> find_overlaps(std::span<const Step> steps, const Arguments& arguments);

}  // namespace mlx_like::cuda
