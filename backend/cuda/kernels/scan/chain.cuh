// Carries totals between the tiles of a row, in a single pass and in an order that never varies.
//
// The tiles are the leaves of a tree with 32 children to a node, and the last tile under a node
// publishes its total. What precedes a tile is then the earlier siblings of each of its ancestors.
#pragma once

#include "backend/cuda/kernels/common/cooperation.cuh"
#include "backend/cuda/kernels/scan/parameters.h"

namespace mlx_like::cuda {

template <class Op, class T>
class ScanChain {
 public:
  __forceinline__ ScanChain(uint64_t* words, int64_t tiles, int64_t tile)
      : words_(words), tiles_(tiles), tile_(tile) {}

  /// From this tile's total to that of all before it. The whole block calls it, a warp to a level.
  __forceinline__ T total_before(T own) const {
    __shared__ T of_level[kLevels];
    const int level = threadIdx.x / kWarpSize;
    const bool leads = threadIdx.x % kWarpSize == 0;
    if (threadIdx.x == 0) publish(0, own);
    const bool ends_parent = node(level + 1) != (tile_ + 1) >> (kLevelBits * (level + 1));
    T siblings;
#pragma unroll 1
    for (int below = ends_parent ? 0 : level; below <= level; ++below) {
      siblings = earlier_siblings(below);
      own = Op::combine(siblings, own);
    }
    if (leads && ends_parent) publish(level + 1, own);
    if (leads) of_level[level] = siblings;
    __syncthreads();
    T total = of_level[0];
#pragma unroll 1
    for (int above = 1; node(above) != 0; ++above) total = Op::combine(of_level[above], total);
    return total;
  }

 private:
  static constexpr int kLevelBits = 5;
  static constexpr int kLevels = kScanThreads / kWarpSize;
  /// Each word has 32 bits of a total and a flag, which thus arrive together without a fence.
  static constexpr int kWords = (sizeof(T) + 3) / 4;
  static constexpr uint64_t kPublished = uint64_t{1} << 32;
  static_assert(2 * kWords <= kLinkWords);

  __forceinline__ int64_t node(int level) const { return tile_ >> (kLevelBits * level); }

  /// Each level has half the room of the one below.
  __forceinline__ volatile uint64_t* slot(int level, int64_t index) const {
    return words_ + (2 * tiles_ - (2 * tiles_ >> level) + index) * kWords;
  }

  __forceinline__ void publish(int level, T total) const {
    uint32_t parts[kWords] = {};
    memcpy(parts, &total, sizeof(T));
#pragma unroll
    for (int i = 0; i < kWords; ++i) slot(level, node(level))[i] = kPublished | parts[i];
  }

  __forceinline__ T await(int level, int64_t index) const {
    uint32_t parts[kWords];
    for (uint64_t flags = 0; flags == 0;) {
      flags = kPublished;
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        const uint64_t word = slot(level, index)[i];
        flags &= word;
        parts[i] = static_cast<uint32_t>(word);
      }
    }
    T total;
    memcpy(&total, parts, sizeof(T));
    return total;
  }

  __forceinline__ T earlier_siblings(int level) const {
    const int64_t sibling = (node(level) & -kWarpSize) + threadIdx.x % kWarpSize;
    T total = sibling < node(level) ? await(level, sibling) : Op::template identity<T>();
#pragma unroll 1
    for (int bit = 1; bit < kWarpSize; bit *= 2) {
      total = Op::combine(total, of_opposite_lane(total, bit));
    }
    return total;
  }

  uint64_t* words_;
  int64_t tiles_;
  int64_t tile_;
};

}  // namespace mlx_like::cuda
