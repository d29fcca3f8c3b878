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

/// A thread takes an element. Its searches go in step, so that their loads overlap.
template <class T>
__forceinline__ void merge_tiles(const MergeParameters& p) {
  using Key = scalar::SortKey<T>;
  const int length = static_cast<int>(p.all.length);
  const int index = blockIdx.x * kMergeThreads + threadIdx.x;
  if (index >= length) return;
  const int tiles_start = blockIdx.y * p.tiles_per_row * p.tile;
  const Key* keys = static_cast<const Key*>(p.tile_keys) + tiles_start;
  const Key key = keys[index];
  const uint32_t position = p.tile_positions[tiles_start + index];
  const int own_tile = index / p.tile;

  // Each search ends at the first element that does not precede this one. Those for tiles that do
  // not exist repeat the first tile's.
  uint32_t ends[kMaxMergedTiles];
#pragma unroll
  for (int tile = 0; tile < kMaxMergedTiles; ++tile) {
    ends[tile] = tile < p.tiles_per_row ? tile * p.tile : 0;
  }
#pragma unroll 1
  for (uint32_t left = p.tile; left > 0; left /= 2) {
    const uint32_t step = (left + 1) / 2;
    Key probes[kMaxMergedTiles];
#pragma unroll
    for (int tile = 0; tile < kMaxMergedTiles; ++tile) probes[tile] = (keys + step - 1)[ends[tile]];
#pragma unroll
    for (int tile = 0; tile < kMaxMergedTiles; ++tile) {
      if (tile < own_tile ? probes[tile] <= key : probes[tile] < key) ends[tile] += step;
    }
  }

  const int start = blockIdx.y * length;
  int place = start;
#pragma unroll
  for (int tile = 0; tile < kMaxMergedTiles; ++tile) {
    if (tile < p.tiles_per_row) place += (tile == own_tile ? index : ends[tile]) - tile * p.tile;
  }
  if (p.all.positions != nullptr) p.all.positions[place] = position;
  if (p.all.values != nullptr) {
    static_cast<T*>(p.all.values)[place] = static_cast<const T*>(p.all.from)[start + position];
  }
}

}  // namespace mlx_like::cuda
