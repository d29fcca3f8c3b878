// One stable pass of a radix sort, over the elements that a block holds.
#pragma once

#include "backend/cuda/kernels/common/cooperation.cuh"
#include "backend/cuda/kernels/sort/parameters.h"
#include "mlx_like/base/scalar_sort_keys.h"

namespace mlx_like::cuda {

template <class Key>
__forceinline__ uint32_t digit_of(Key key, int pass) {
  return static_cast<uint32_t>(key >> 8 * pass) % kDigits;
}

/// The sum over this lane and the earlier ones.
template <class Count>
__forceinline__ Count sum_through_lane(Count own) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const Count earlier = of_earlier_lane(own, distance);
    if (threadIdx.x % kWarpSize >= distance) own += earlier;
  }
  return own;
}

/// The sum over the block's earlier threads.
template <class Count>
__forceinline__ Count sum_before(Count own) {
  __shared__ Count of_warps[kRadixWarps];
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  Count sum = sum_through_lane(own);
  if (lane == kWarpSize - 1) of_warps[warp] = sum;
  __syncthreads();
  // Only the threads that stand for a digit have anything to add.
#pragma unroll
  for (int earlier = 0; earlier < kDigits / kWarpSize; ++earlier) {
    if (earlier < warp) sum += of_warps[earlier];
  }
  return sum - own;
}

/// The lanes that have this digit. Eight votes are faster than the instruction for it.
__forceinline__ uint32_t lanes_with(uint32_t digit) {
  uint32_t lanes = kWholeWarp;
#pragma unroll
  for (uint32_t bit = 1; bit < kDigits; bit *= 2) {
    const bool is_set = (digit & bit) != 0;
    const uint32_t votes = __ballot_sync(kWholeWarp, is_set);
    lanes &= is_set ? votes : ~votes;
  }
  return lanes;
}

/// A warp holds consecutive elements, and its lanes take turns at them. Where the elements run out,
/// the rest count as having the last digit, and so stay behind.
template <class T>
class RadixTile {
 public:
  static constexpr int kItems = max_radix_items(sizeof(T));

  /// For the thread whose number is a digit: where its elements go in the tile.
  struct Bucket {
    uint32_t start;
    uint32_t size;
  };

  __forceinline__ RadixTile(int items, int count)
      : items_(items),
        first_(threadIdx.x / kWarpSize * kWarpSize * items + threadIdx.x % kWarpSize),
        end_(count - first_ < items * kWarpSize ? count - first_ : items * kWarpSize) {}

  // The dynamic shared memory, as radix_shared_bytes lays it out.
  __forceinline__ static T* values() { return reinterpret_cast<T*>(counts(kRadixWarps)); }
  __forceinline__ static uint32_t* positions() {
    return reinterpret_cast<uint32_t*>(values() + kItems * kRadixThreads);
  }

  /// Where one of this thread's elements lies in the tile.
  __forceinline__ int index_of(int item) const { return first_ + item * kWarpSize; }

  /// Calls `visit(item, index)` for this thread's elements.
  template <class Visit>
  __forceinline__ void for_each(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (has(i)) visit(i, index_of(i));
    }
  }

  /// The whole block calls it. `counted(size)` comes as soon as the buckets' sizes are known.
  template <class Counted>
  __forceinline__ Bucket rank(const T (&own)[kItems], int pass, const Counted& counted) {
    rank_in_warp(own, pass);
    __syncthreads();
    const bool is_digit = threadIdx.x < kDigits;
    Bucket bucket{};
    if (is_digit) {
#pragma unroll
      for (int warp = 0; warp < kRadixWarps; ++warp) bucket.size += counts(warp)[threadIdx.x];
    }
    counted(bucket.size);
    bucket.start = sum_before(bucket.size);
    if (is_digit) {
      uint32_t start = bucket.start;
#pragma unroll
      for (int warp = 0; warp < kRadixWarps; ++warp) {
        const uint32_t size = counts(warp)[threadIdx.x];
        counts(warp)[threadIdx.x] = start;
        start += size;
      }
    }
    __syncthreads();
    const uint32_t* starts = counts(threadIdx.x / kWarpSize);
    for_each([&](int i, int) { places_[i] = places_[i] / kDigits + starts[places_[i] % kDigits]; });
    return bucket;
  }

  /// Puts something of each element in the order that `rank` found.
  template <class Item>
  __forceinline__ void arrange(const Item (&own)[kItems], Item* to) const {
    for_each([&](int i, int) { to[places_[i]] = own[i]; });
  }

 private:
  __forceinline__ static uint32_t* counts(int warp) {
    extern __shared__ uint64_t radix_memory[];
    return reinterpret_cast<uint32_t*>(radix_memory) + warp * kDigits;
  }

  __forceinline__ bool has(int item) const { return item * kWarpSize < end_; }

  /// Leaves in `places_` each element's digit, and above it how many of the warp's came earlier.
  __forceinline__ void rank_in_warp(const T (&own)[kItems], int pass) {
    const int lane = threadIdx.x % kWarpSize;
    uint32_t* seen = counts(threadIdx.x / kWarpSize);
#pragma unroll
    for (int i = 0; i < kDigits; i += kWarpSize) seen[i + lane] = 0;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (i >= items_) break;
      const uint32_t digit = has(i) ? digit_of(scalar::sort_key(own[i]), pass) : kDigits - 1;
      const uint32_t peers = lanes_with(digit);
      const int last = kWarpSize - 1 - __clz(peers);
      const uint32_t ahead = __popc(peers & ((1U << lane) - 1));
      uint32_t earlier = 0;
      if (lane == last) earlier = atomicAdd(seen + digit, ahead + 1);
      places_[i] = (of_lane(earlier, last) + ahead) * kDigits + digit;
    }
  }

  int items_;
  int first_;
  /// From `first_`.
  int end_;
  uint32_t places_[kItems];
};

}  // namespace mlx_like::cuda
