// How the threads of a scan or a sort hand each other values and work.
#pragma once

#include "backend/cuda/kernels/common/parameters.h"

namespace mlx_like::cuda {

inline constexpr uint32_t kWholeWarp = 0xFFFFFFFF;

template <class T, class Shuffle>
__forceinline__ T shuffled(T value, const Shuffle& shuffle) {
  uint32_t words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (uint32_t& word : words) word = shuffle(word);
  memcpy(&value, words, sizeof(T));
  return value;
}

/// What the lane that differs from this one in the given bit holds.
template <class T>
__forceinline__ T of_opposite_lane(T value, int bit) {
  return shuffled(value, [=](uint32_t word) { return __shfl_xor_sync(kWholeWarp, word, bit); });
}

template <class T>
__forceinline__ T of_earlier_lane(T value, int distance) {
  return shuffled(value, [=](uint32_t word) { return __shfl_up_sync(kWholeWarp, word, distance); });
}

template <class T>
__forceinline__ T of_lane(T value, int lane) {
  return shuffled(value, [=](uint32_t word) { return __shfl_sync(kWholeWarp, word, lane); });
}

/// Numbers the blocks in the order in which they start. So one that waits only for lower numbers
/// waits for blocks that are running, however few fit on the device.
__forceinline__ uint32_t take_ticket(uint64_t* counter) {
  __shared__ uint32_t ticket;
  if (threadIdx.x == 0) ticket = atomicAdd(reinterpret_cast<uint32_t*>(counter), 1U);
  __syncthreads();
  return ticket;
}

}  // namespace mlx_like::cuda
