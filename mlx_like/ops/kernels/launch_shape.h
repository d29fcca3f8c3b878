// From a grid that counts threads to CUDA's blocks. Both functions throw if there are no such
// blocks.
#pragma once

#include "mlx_like/ops/custom_kernel.h"
#include "mlx_like/runtime/custom_kernel.h"

namespace mlx_like::fast {

/// A block for each threadgroup, along the same axes.
void set_cuda_launch(CustomKernel& kernel, ThreadCounts grid, ThreadCounts threadgroup);

/// The same, but what is too long for CUDA's y or z lies along x. It adds nine words to the
/// parameters: the grid's threads, a threadgroup's threads, and the grid's threadgroups.
void set_metal_launch(CustomKernel& kernel, ThreadCounts grid, ThreadCounts threadgroup);

}  // namespace mlx_like::fast
