// A sort of a few rows of middling length in two kernels, whatever the width of the keys: blocks
// sort tiles, and then each element finds its place by a search in each of the other tiles. Blocks
// along y take a row each.
#pragma once

#include "backend/cuda/kernels/sort/block_sort.cuh"

namespace mlx_like::cuda {

template <class T>
__forceinline__ void sort_tiles(const MergeParameters& p) {
  using Key = scalar::SortKey<T>;
  const int length = static_cast<int>(p.all.length);
  const int first = blockIdx.x * p.tile;
  const int count = min(length - first, p.tile);
  load_and_sort<T, true>(static_cast<const T*>(p.all.from) + blockIdx.y * length, first, count);
  const int start = blockIdx.y * p.tiles_per_row * p.tile + first;
  for (int i = threadIdx.x; i < p.tile; i += kRadixThreads) {
    static_cast<Key*>(p.tile_keys)[start + i] =
        i < count ? scalar::sort_key(RadixTile<T>::values()[i]) : scalar::highest<Key>();
    if (i < count) p.tile_positions[start + i] = RadixTile<T>::positions()[i];
  }
}

/// How many of a tile's keys are lower than this one, or with `kPassesEquals` no higher.
template <bool kPassesEquals, class Key>
__forceinline__ uint32_t count_before(const Key* keys, uint32_t tile, Key key) {
  const auto passes = [&](uint32_t i) { return kPassesEquals ? keys[i] <= key : keys[i] < key; };
  uint32_t count = 0;
#pragma unroll 1
  for (uint32_t step = tile / 2; step > 0; step /= 2) {
    if (passes(count + step - 1)) count += step;
  }
  return count + passes(count);
}

/// A block takes a warp's worth of neighbours, whose searches probe much the same places. It has a
/// warp for each tile, along y.
template <class T>
__forceinline__ void merge_tiles(const MergeParameters& p) {
  using Key = scalar::SortKey<T>;
  __shared__ uint32_t counts[kMaxMergedTiles][kWarpSize];
  const int length = static_cast<int>(p.all.length);
  const int index = blockIdx.x * kWarpSize + threadIdx.x;
  const int tiles_start = blockIdx.y * p.tiles_per_row * p.tile;
  const Key* keys = static_cast<const Key*>(p.tile_keys) + tiles_start;
  const bool stores = threadIdx.y == 0 && index < length;
  const uint32_t position = stores ? p.tile_positions[tiles_start + index] : 0;
  const Key key = keys[index];
  const int first = threadIdx.y * p.tile;
  uint32_t before = index - first;
  if (index < first) before = count_before<false>(keys + first, p.tile, key);
  if (index >= first + p.tile) before = count_before<true>(keys + first, p.tile, key);
  counts[threadIdx.y][threadIdx.x] = before;
  __syncthreads();

  if (!stores) return;
  const int start = blockIdx.y * length;
  int place = start;
  for (int tile = 0; tile < p.tiles_per_row; ++tile) place += counts[tile][threadIdx.x];
  if (p.all.positions != nullptr) p.all.positions[place] = position;
  if (p.all.values != nullptr) {
    static_cast<T*>(p.all.values)[place] = static_cast<const T*>(p.all.from)[start + position];
  }
}

}  // namespace mlx_like::cuda
