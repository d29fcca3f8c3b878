// The tiles that a block of hopper/tiles.cuh takes, one in each round.
//
// Those of one matrix are equal, and are dealt out in turn. Those of gathered rows are unequal or
// empty, so each goes to the first block that asks. Its copying threads ask, and tell the others
// through a slot in shared memory.
#pragma once

#include "backend/cuda/kernels/hopper/phased_barrier.cuh"
#include "backend/cuda/kernels/projection/tile_layout.cuh"

namespace mlx_like::cuda::projection {

template <class Layout>
class TileQueue {
 public:
  static __forceinline__ void set_up() {
    if (!Layout::kIsGathered || threadIdx.x >= kTileSlots) return;
    announced(threadIdx.x).set_up(kCopyingThreads);
    retired(threadIdx.x).set_up(Layout::kShape.warps);
  }

  static bool has(const Parameters& p, uint32_t number) {
    return number < p.row_tiles * p.column_tiles;
  }

  /// By the copying threads. Then they `announce` it, even if the queue has no such tile.
  static __forceinline__ uint32_t claim(const Parameters& p, uint32_t round) {
    if constexpr (!Layout::kIsGathered) return dealt(round);
    if (round >= kTileSlots) retired(round).wait(phase_of(round) ^ 1);
    if (threadIdx.x % kCopyingThreads == 0) Layout::slot_of(round).number = next(p, round);
    asm volatile("bar.sync 1, %0;" ::"n"(kCopyingThreads) : "memory");
    return Layout::slot_of(round).number;
  }

  static __forceinline__ void announce(uint32_t round) {
    if constexpr (Layout::kIsGathered) announced(round).arrive();
  }

  /// For the announcement, which also makes the tile's targets known.
  static __forceinline__ void await(uint32_t round) {
    if constexpr (Layout::kIsGathered) announced(round).wait(phase_of(round));
  }

  /// The whole warp calls it.
  static __forceinline__ uint32_t number_of(uint32_t round) {
    if constexpr (!Layout::kIsGathered) return dealt(round);
    await(round);
    return __shfl_sync(warp::kAllLanes, Layout::slot_of(round).number, 0);
  }

  static __forceinline__ bool is_last(const Parameters& p, uint32_t round) {
    return !has(p, number_of(round + 1));
  }

  /// By each multiplying warp, which gives the slot back.
  static __forceinline__ void retire(uint32_t round) {
    if constexpr (Layout::kIsGathered) retired(round).arrive_as_warp();
  }

 private:
  static constexpr int kCopyingThreads = Layout::kShape.copying_threads();

  static PhasedBarrier announced(uint32_t round) {
    return PhasedBarrier(Layout::slot_of(round).barriers);
  }
  static PhasedBarrier retired(uint32_t round) {
    return PhasedBarrier(Layout::slot_of(round).barriers + 1);
  }
  static uint32_t phase_of(uint32_t round) { return round / kTileSlots % 2; }
  static uint32_t dealt(uint32_t round) { return blockIdx.x + round * gridDim.x; }

  static __forceinline__ uint32_t next(const Parameters& p, uint32_t round) {
    if (p.groups == nullptr) return dealt(round);
    for (bool is_first = round == 0;; is_first = false) {
      const uint32_t number = is_first ? blockIdx.x : gridDim.x + atomicAdd(p.claims, 1);
      if (!has(p, number) || Layout(p, number).rows() > 0) return number;
    }
  }
};

}  // namespace mlx_like::cuda::projection
