#include "mlx_like/ops/kernels/launch_shape.h"

#include <algorithm>
#include <limits>

#include "mlx_like/base/error.h"

namespace mlx_like::fast {
namespace {

// Every CUDA device has these limits.
constexpr int64_t kMaxThreadsInBlock = 1024;
constexpr int64_t kMaxThreadsAlongZ = 64;
constexpr int64_t kMaxBlocksAlongX = std::numeric_limits<int32_t>::max();
constexpr int64_t kMaxBlocksAlongYOrZ = 65535;

Shape as_shape(ThreadCounts counts) {
  return {std::get<0>(counts), std::get<1>(counts), std::get<2>(counts)};
}

void cover(CustomKernel& kernel, const Shape& grid, const Shape& group, int64_t most_along_z) {
  int64_t block_size = 1;
  for (size_t axis = 0; axis < 3; ++axis) {
    if (grid[axis] < 0) fail(kernel.op(), "The grid ", grid, " has a negative count of threads.");
    if (group[axis] < 1) {
      fail(kernel.op(), "The threadgroup ", group, " needs at least one thread along each axis.");
    }
    block_size *= group[axis];
    if (block_size > kMaxThreadsInBlock || group[2] > most_along_z) {
      fail(kernel.op(), "The threadgroup ", group, " is too large: it may have ",
           kMaxThreadsInBlock, " threads in all, and ", most_along_z, " along z.");
    }
    kernel.blocks[axis] = static_cast<uint32_t>((grid[axis] + group[axis] - 1) / group[axis]);
    kernel.threads[axis] = static_cast<uint32_t>(std::min(grid[axis], group[axis]));
  }
}

}  // namespace

void set_cuda_launch(CustomKernel& kernel, ThreadCounts grid, ThreadCounts threadgroup) {
  cover(kernel, as_shape(grid), as_shape(threadgroup), kMaxThreadsAlongZ);
  for (size_t axis = 1; axis < 3; ++axis) {
    if (kernel.blocks[axis] <= kMaxBlocksAlongYOrZ) continue;
    fail(kernel.op(), "The grid ", as_shape(grid), " needs ", kernel.blocks[axis],
         " threadgroups of ", as_shape(threadgroup), " along ", "xyz"[axis], ", where CUDA allows ",
         kMaxBlocksAlongYOrZ, ". Put the long axis first.");
  }
}

void set_metal_launch(CustomKernel& kernel, ThreadCounts grid, ThreadCounts threadgroup) {
  cover(kernel, as_shape(grid), as_shape(threadgroup), kMaxThreadsInBlock);
  const auto pass = [&](const auto& counts) {
    for (const auto count : counts) {
      kernel.parameters.push_back(
          {CustomKernel::Parameter::Kind::word, static_cast<uint32_t>(count)});
    }
  };
  pass(as_shape(grid));
  pass(kernel.threads);
  pass(kernel.blocks);

  if (const auto [x, y, z] = kernel.threads; z > kMaxThreadsAlongZ) {
    kernel.threads = {x * y * z, 1, 1};
  }
  if (const auto [x, y, z] = kernel.blocks; std::max(y, z) > kMaxBlocksAlongYOrZ) {
    if (x != 0 && int64_t{y} * z > kMaxBlocksAlongX / x) {
      fail(kernel.op(), "The grid ", as_shape(grid), " needs more than ", kMaxBlocksAlongX,
           " threadgroups of ", as_shape(threadgroup), ". Use a larger threadgroup.");
    }
    kernel.blocks = {x * y * z, 1, 1};
  }
}

}  // namespace mlx_like::fast
