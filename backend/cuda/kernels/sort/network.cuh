// A bitonic sort of many short rows.
#pragma once

#include "backend/cuda/kernels/common/block.cuh"
#include "backend/cuda/kernels/common/cooperation.cuh"
#include "backend/cuda/kernels/sort/ranked.cuh"

namespace mlx_like::cuda {

/// Stores `item(i)` for a thread's places, which begin at `first` of the row and at `to` in memory,
/// in one piece where it can.
template <class Item, class Get>
__forceinline__ void store_items(Item* to, int first, int length, const Get& item) {
  struct alignas(kNetworkItems * sizeof(Item)) Items {
    Item at[kNetworkItems];
  };
  if (length % kNetworkItems == 0) {
    Items items;
#pragma unroll
    for (int i = 0; i < kNetworkItems; ++i) items.at[i] = item(i);
    *reinterpret_cast<Items*>(to) = items;
    return;
  }
#pragma unroll
  for (int i = 0; i < kNetworkItems; ++i) {
    if (first + i < length) to[i] = item(i);
  }
}

/// Each row takes a power of two of a block's threads, and each thread consecutive places. A merge
/// first compares each place with its mirror image, so every comparison sorts upwards.
template <class T>
__forceinline__ void sort_by_network(const RowSortParameters& p,
                                     const Block& block = Block::whole()) {
  using Element = Ranked<scalar::SortKey<T>>;
  constexpr int kItems = kNetworkItems;
  // Taking turns between two halves saves a barrier in each exchange.
  auto* const shared = reinterpret_cast<Element(*)[kItems][kShortRowThreads]>(shared_memory);
  const int length = static_cast<int>(p.length);
  const int thread_bits = 32 - __clz((length - 1) / kItems);
  const int thread = block.thread.x & ((1 << thread_bits) - 1);
  const int64_t row = (int64_t{block.number.x} * block.size.x + block.thread.x) >> thread_bits;
  const T* from = static_cast<const T*>(p.from) + (row < p.rows ? row : 0) * length;
  Element own[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const int position = thread + (i << thread_bits);
    own[i] = ranked(from[position < length ? position : 0], position, length);
  }

  int turn = 0;
#pragma unroll
  for (int step = 1; 1 << step <= kMaxShortRow; ++step) {
    if (1 << step > kItems << thread_bits) break;
#pragma unroll
    for (int level = step - 1; level >= 0; --level) {
      // The bits in which the two places of a comparison differ.
      const int bits = level == step - 1 ? (1 << step) - 1 : 1 << level;
      Element others[kItems];
#pragma unroll
      for (int i = 0; i < kItems; ++i) others[i] = own[i ^ bits % kItems];
      if (bits / kItems >= kWarpSize) {
#pragma unroll
        for (int i = 0; i < kItems; ++i) shared[turn][i][block.thread.x] = others[i];
        block.sync();
#pragma unroll
        for (int i = 0; i < kItems; ++i)
          others[i] = shared[turn][i][block.thread.x ^ bits / kItems];
        turn ^= 1;
      } else if (bits >= kItems) {
#pragma unroll
        for (Element& other : others) other = of_opposite_lane(other, bits / kItems);
      }
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        const int place = bits < kItems ? i : thread * kItems;
        own[i] = lower_or_higher(own[i], others[i], (place >> level & 1) == 0);
      }
    }
  }

  const int first = thread * kItems;
  if (row >= p.rows || first >= length) return;
  if (p.positions != nullptr) {
    store_items(block.place(p.positions + row * length + first), first, length,
                [&](int i) { return own[i].position(); });
  }
  if (p.values != nullptr) {
    store_items(block.place(static_cast<T*>(p.values) + row * length + first), first, length,
                [&](int i) { return from[own[i].position()]; });
  }
}

}  // namespace mlx_like::cuda
