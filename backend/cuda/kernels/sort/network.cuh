// A bitonic sort of short rows, with a thread for each element. Positions break ties.
#pragma once

#include "backend/cuda/kernels/common/cooperation.cuh"
#include "backend/cuda/kernels/sort/parameters.h"
#include "mlx_like/base/scalar_sort_keys.h"

namespace mlx_like::cuda {

/// A key and a position, in one integer where they fit.
template <class Key, bool = (sizeof(Key) < 8)>
struct Ranked {
  using Word = scalar::Choose<sizeof(Key) == 4, uint64_t, uint32_t>;

  static Ranked of(Key key, uint32_t position) {
    return {Word{key} << 4 * sizeof(Word) | position};
  }
  uint32_t position() const { return word % kMaxNetworkRow; }
  bool operator<(Ranked other) const { return word < other.word; }

  Word word;
};

template <class Key>
struct Ranked<Key, false> {
  static Ranked of(Key key, uint32_t position) {
    return {static_cast<uint32_t>(key >> 32), Ranked<uint32_t>::of(key, position)};
  }
  uint32_t position() const { return low.position(); }
  bool operator<(Ranked other) const {
    return high == other.high ? low < other.low : high < other.high;
  }

  uint32_t high;
  Ranked<uint32_t> low;
};

/// Each row takes the next power of two of a block's threads.
template <class T, bool kPositions>
__forceinline__ void sort_by_network(const RowSortParameters& p) {
  using Key = scalar::SortKey<T>;
  // Taking turns between two halves saves a barrier in each exchange.
  __shared__ Ranked<Key> shared[2][kMaxNetworkRow];
  const int length = static_cast<int>(p.length);
  const int steps = 32 - __clz(length - 1);
  const int i = threadIdx.x & ((1 << steps) - 1);
  const int64_t row = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> steps;
  const bool is_live = row < p.rows && i < length;
  const T* from = static_cast<const T*>(p.from) + row * length;
  auto own = Ranked<Key>::of(is_live ? scalar::sort_key(from[i]) : scalar::highest<Key>(), i);

  int turn = 0;
#pragma unroll
  for (int step = 1; 1 << step <= kMaxNetworkRow; ++step) {
    if (step > steps) break;
    const int bits = (i >> step & 1) != 0 ? ~i : i;
#pragma unroll
    for (int level = step - 1; level >= 0; --level) {
      const int distance = 1 << level;
      Ranked<Key> other;
      if (distance < kWarpSize) {
        other = of_opposite_lane(own, distance);
      } else {
        shared[turn][threadIdx.x] = own;
        __syncthreads();
        other = shared[turn][threadIdx.x ^ distance];
        turn ^= 1;
      }
      if ((other < own) == ((bits & distance) == 0)) own = other;
    }
  }

  if (!is_live) return;
  if constexpr (kPositions) {
    static_cast<uint32_t*>(p.to)[row * length + i] = own.position();
  } else {
    static_cast<T*>(p.to)[row * length + i] = from[own.position()];
  }
}

}  // namespace mlx_like::cuda
