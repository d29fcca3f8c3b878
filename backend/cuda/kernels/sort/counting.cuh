// A sort of a few short rows, in which an element's place is the count of those that precede it.
// That takes every comparison, but none waits for another, so it suits a card with little to do.
#pragma once

#include "backend/cuda/kernels/common/cooperation.cuh"
#include "backend/cuda/kernels/sort/ranked.cuh"

namespace mlx_like::cuda {

/// Blocks along y take a row each. A warp's lanes share out the row, and count for a few elements.
template <class T>
__forceinline__ void sort_by_counting(const RowSortParameters& p) {
  constexpr int kBatch = 8;
  const int length = static_cast<int>(p.length);
  const int lane = threadIdx.x % kWarpSize;
  const int first = (blockIdx.x * kShortRowThreads + threadIdx.x) / kWarpSize * kCountedPerWarp;
  if (first >= length) return;
  const int start = blockIdx.y * length;
  const T* from = static_cast<const T*>(p.from) + start;
  const int position = first + lane % kCountedPerWarp;
  const T value = from[position < length ? position : 0];

  uint32_t counts[kCountedPerWarp] = {};
#pragma unroll 1
  for (int batch = 0; batch < length; batch += kBatch * kWarpSize) {
    T others[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (batch + i * kWarpSize + lane < length) others[i] = from[batch + i * kWarpSize + lane];
    }
    Ranked<scalar::SortKey<T>> own[kCountedPerWarp];
#pragma unroll
    for (int n = 0; n < kCountedPerWarp; ++n) own[n] = of_lane(ranked(value, position, length), n);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (batch + i * kWarpSize >= length) break;
      const auto other = ranked(others[i], batch + i * kWarpSize + lane, length);
#pragma unroll
      for (int n = 0; n < kCountedPerWarp; ++n) counts[n] += other < own[n];
    }
  }

  uint32_t place = 0;
#pragma unroll
  for (int n = 0; n < kCountedPerWarp; ++n) {
    const uint32_t count = __reduce_add_sync(kWholeWarp, counts[n]);
    if (lane == n) place = count;
  }
  if (lane >= kCountedPerWarp || position >= length) return;
  if (p.positions != nullptr) p.positions[start + place] = position;
  if (p.values != nullptr) static_cast<T*>(p.values)[start + place] = value;
}

}  // namespace mlx_like::cuda
