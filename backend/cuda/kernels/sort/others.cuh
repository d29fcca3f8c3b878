// Completes a partition, by listing in order the elements that a selection has left.
#pragma once

#include "backend/cuda/kernels/common/cooperation.cuh"
#include "backend/cuda/kernels/sort/parameters.h"
#include "mlx_like/base/scalar_traits.h"

namespace mlx_like::cuda {

/// A block takes a tile of a row, and a warp consecutive elements of it. Each moves down by the
/// number of chosen ones before it.
template <class T, bool kPositions>
__forceinline__ void list_others(const OthersParameters& p) {
  constexpr int kItems = kOthersTile / kOthersThreads;
  constexpr int kWords = kOthersTile / kWarpSize;
  __shared__ uint32_t is_chosen[kWords];
  __shared__ uint32_t before_tile;
  const int64_t row = blockIdx.x / p.tiles_per_row;
  const int64_t in_row = int64_t{blockIdx.x % p.tiles_per_row} * kOthersTile;
  const int lane = threadIdx.x % kWarpSize;
  const int first_word = threadIdx.x / kWarpSize * kItems;
  const int64_t first = in_row + first_word * kWarpSize + lane;
  scalar::Choose<kPositions, uint32_t, T> items[kItems] = {};
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const int64_t position = first + i * kWarpSize;
    if constexpr (kPositions) {
      items[i] = static_cast<uint32_t>(position);
    } else if (position < p.length) {
      items[i] = static_cast<const T*>(p.from)[row * p.length + position];
    }
  }

  if (threadIdx.x < kWords) is_chosen[threadIdx.x] = 0;
  if (threadIdx.x == 0) before_tile = 0;
  __syncthreads();
  uint32_t before = 0;
  for (int i = threadIdx.x; i < p.count; i += kOthersThreads) {
    const int64_t index = p.chosen[row * p.chosen_pitch + i] - in_row;
    before += index < 0;
    if (index >= 0 && index < kOthersTile) {
      atomicOr(is_chosen + index / kWarpSize, 1U << index % kWarpSize);
    }
  }
  before = __reduce_add_sync(kWholeWarp, before);
  if (lane == 0) atomicAdd(&before_tile, before);
  __syncthreads();

  before = 0;
  for (int word = lane; word < first_word; word += kWarpSize) before += __popc(is_chosen[word]);
  before = before_tile + __reduce_add_sync(kWholeWarp, before);
  auto* to = static_cast<scalar::Choose<kPositions, uint32_t, T>*>(p.to) + row * p.length;
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const int64_t position = first + i * kWarpSize;
    const uint32_t word = is_chosen[first_word + i];
    if (position < p.length && (word >> lane & 1) == 0) {
      to[position - before - __popc(word & ((1U << lane) - 1))] = items[i];
    }
    before += __popc(word);
  }
}

}  // namespace mlx_like::cuda
