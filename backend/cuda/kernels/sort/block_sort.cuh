// A radix sort of as many elements as a block's shared memory holds.
#pragma once

#include "backend/cuda/kernels/sort/radix_tile.cuh"

namespace mlx_like::cuda {

/// Sorts the tile's first `count` values, and their positions with them. It begins and ends with a
/// barrier, and skips the bytes in which all keys agree.
template <class T, bool kPositions>
__forceinline__ void sort_tile(int count) {
  using Tile = RadixTile<T>;
  Tile tile((count + kRadixThreads - 1) / kRadixThreads, count);
  __syncthreads();
  const auto first_key = scalar::sort_key(Tile::values()[0]);
  scalar::SortKey<T> varying = 0;
  tile.for_each(
      [&](int, int index) { varying |= scalar::sort_key(Tile::values()[index]) ^ first_key; });

#pragma unroll 1
  for (int pass = 0; pass < sizeof(T); ++pass) {
    if (__syncthreads_or(digit_of(varying, pass)) == 0) continue;
    T own[Tile::kItems] = {};
    tile.for_each([&](int i, int index) { own[i] = Tile::values()[index]; });
    tile.rank(own, pass, [](uint32_t) {});
    tile.arrange(own, Tile::values());
    if constexpr (kPositions) {
      uint32_t positions[Tile::kItems] = {};
      tile.for_each([&](int i, int index) { positions[i] = Tile::positions()[index]; });
      __syncthreads();
      tile.arrange(positions, Tile::positions());
    }
  }
  __syncthreads();
}

/// Leaves the elements of a row from `first` on in the tile, sorted.
template <class T, bool kPositions>
__forceinline__ void load_and_sort(const T* row, int first, int count) {
  using Tile = RadixTile<T>;
  const Tile tile((count + kRadixThreads - 1) / kRadixThreads, count);
  T values[Tile::kItems] = {};
  tile.for_each([&](int i, int index) { values[i] = row[first + index]; });
  tile.for_each([&](int i, int index) {
    Tile::values()[index] = values[i];
    if constexpr (kPositions) Tile::positions()[index] = first + index;
  });
  sort_tile<T, kPositions>(count);
}

/// A result from `start` on, or null if there is no such result.
template <class Item>
__forceinline__ Item* part_of(Item* result, int64_t start) {
  return result == nullptr ? nullptr : result + start;
}

/// Copies the start of the tile to each result that is not null.
template <class T>
__forceinline__ void store_tile(int count, T* values, uint32_t* positions) {
  for (int i = threadIdx.x; i < count; i += kRadixThreads) {
    if (values != nullptr) values[i] = RadixTile<T>::values()[i];
    if (positions != nullptr) positions[i] = RadixTile<T>::positions()[i];
  }
}

/// A block sorts a row.
template <class T, bool kPositions>
__forceinline__ void sort_in_block(const RowSortParameters& p) {
  const int length = static_cast<int>(p.length);
  const int64_t start = blockIdx.x * p.length;
  load_and_sort<T, kPositions>(static_cast<const T*>(p.from) + start, 0, length);
  store_tile(length, part_of(static_cast<T*>(p.values), start),
             kPositions ? p.positions + start : nullptr);
}

}  // namespace mlx_like::cuda
