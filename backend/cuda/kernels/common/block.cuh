// The threads that run a body together: a whole block, or the first warps of one (bundle.cuh).
#pragma once

#include "backend/cuda/kernels/common/pack.cuh"
#include "backend/cuda/kernels/common/parameters.h"

namespace mlx_like::cuda {

extern __shared__ uint4 shared_memory[];

/// Takes the stores of a rehearsal. As a template, it is only in the kernels that use it.
template <class>
__device__ __align__(64) char discarded[64];

struct Block {
  __forceinline__ static Block whole() {
    return {.thread = threadIdx,
            .size = {blockDim.x, blockDim.y, blockDim.z},
            .number = {blockIdx.x, blockIdx.y},
            .count = {gridDim.x, gridDim.y}};
  }

  __forceinline__ void sync() const {
    if (is_whole) return __syncthreads();
    asm volatile("bar.sync 1, %0;" ::"r"(size.x * size.y * size.z) : "memory");
  }

  /// As a store's destination (fused/tile.cuh).
  template <class T>
  __forceinline__ T* place(T* own) const {
    return rehearses ? reinterpret_cast<T*>(discarded<T>) : own;
  }
  static constexpr bool stores = true;

  /// A rehearsal's indices mean nothing.
  template <class T, int N>
  __forceinline__ Pack<T, N> safe(const Pack<T, N>& indices) const {
    return make_pack<N>([&](int i) { return rehearses ? T{0} : indices[i]; });
  }

  uint3 thread, size;
  /// In the grid.
  uint2 number, count;
  bool is_whole = true;
  bool rehearses = false;
};

}  // namespace mlx_like::cuda
