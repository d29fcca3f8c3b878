// A thread's place in Metal's grid, and the barriers.
#pragma once

#include "backend/cuda/kernels/metal/vectors.cuh"

namespace mlx_like::msl {
namespace internal {

/// The user's source is a member function of a class that derives from this one.
struct ThreadAttributes {
  /// Metal's last threadgroup along an axis shrinks to fit the grid, and CUDA's blocks do not. Its
  /// threads take the block's first lanes, so that its SIMD-groups are full as in Metal, and the
  /// others get false. A launch that CUDA's limits on y and z forbid has everything along x.
  __forceinline__ bool locate(uint3 grid, uint3 group, uint3 groups) {
    const auto unravel = [](uint index, uint3 extents) {
      return uint3(index % extents.x, index / extents.x % extents.y, index / extents.x / extents.y);
    };
    threadgroup_position_in_grid = uint3(blockIdx.x, blockIdx.y, blockIdx.z);
    if (gridDim.y != groups.y || gridDim.z != groups.z) {
      threadgroup_position_in_grid = unravel(blockIdx.x, groups);
    }
    const uint3 corner = threadgroup_position_in_grid * group;
    const uint3 size(::min(group.x, grid.x - corner.x), ::min(group.y, grid.y - corner.y),
                     ::min(group.z, grid.z - corner.z));
    const uint count = size.x * size.y * size.z;
    const uint index = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    if (index >= count) return false;

    thread_position_in_threadgroup = uint3(threadIdx.x, threadIdx.y, threadIdx.z);
    if (size.x != blockDim.x || size.y != blockDim.y) {
      thread_position_in_threadgroup = unravel(index, size);
    }
    thread_position_in_grid = corner + thread_position_in_threadgroup;
    threads_per_grid = grid_size = grid;
    threadgroups_per_grid = groups;
    threads_per_threadgroup = size;
    dispatch_threads_per_threadgroup = group;
    grid_origin = 0;

    const uint full_count = group.x * group.y * group.z;
    thread_index_in_threadgroup = index;
    thread_index_in_simdgroup = index % 32;
    simdgroup_index_in_threadgroup = index / 32;
    simdgroups_per_threadgroup = (count + 31) / 32;
    dispatch_simdgroups_per_threadgroup = (full_count + 31) / 32;
    thread_index_in_quadgroup = index % 4;
    quadgroup_index_in_threadgroup = index / 4;
    quadgroups_per_threadgroup = (count + 3) / 4;
    dispatch_quadgroups_per_threadgroup = (full_count + 3) / 4;
    return true;
  }

  uint3 thread_position_in_grid;
  uint3 thread_position_in_threadgroup;
  uint3 threadgroup_position_in_grid;
  uint3 threads_per_grid;
  uint3 threads_per_threadgroup;
  uint3 threadgroups_per_grid;
  uint3 dispatch_threads_per_threadgroup;
  uint3 grid_origin;
  uint3 grid_size;
  uint thread_index_in_threadgroup;
  uint thread_index_in_simdgroup;
  uint thread_index_in_quadgroup;
  uint simdgroup_index_in_threadgroup;
  uint quadgroup_index_in_threadgroup;
  uint simdgroups_per_threadgroup;
  uint quadgroups_per_threadgroup;
  uint dispatch_simdgroups_per_threadgroup;
  uint dispatch_quadgroups_per_threadgroup;
  static constexpr uint threads_per_simdgroup = 32;
  static constexpr uint thread_execution_width = 32;
};

}  // namespace internal

namespace metal {

enum class mem_flags {
  mem_none = 0,
  mem_device = 1,
  mem_threadgroup = 2,
  mem_texture = 4,
  mem_threadgroup_imageblock = 8,
  mem_object_data = 16,
};

constexpr mem_flags operator|(mem_flags a, mem_flags b) { return mem_flags(int(a) | int(b)); }

// CUDA's barriers order all memory among their threads, and wait for none that has returned.
__forceinline__ void threadgroup_barrier(mem_flags) { __syncthreads(); }
__forceinline__ void simdgroup_barrier(mem_flags) { __syncwarp(); }

}  // namespace metal
}  // namespace mlx_like::msl
