// The ring of stages between the warps of hopper/tiles.cuh that copy and those that multiply.
//
// Each stage has a barrier that opens when it is full, and one that opens when it is free again.
// The ring runs on from one tile into the next. The blocks of a cluster have the same rows of x,
// and each brings a part of them to all, so a stage is free once all of them have read it.
#pragma once

#include "backend/cuda/kernels/hopper/phased_barrier.cuh"
#include "backend/cuda/kernels/hopper/tensor_map.h"
#include "backend/cuda/kernels/projection/tile_layout.cuh"

namespace mlx_like::cuda::projection {

/// A thread's place in the ring.
template <class Layout>
class TileStages {
 public:
  /// All threads meet here.
  static __forceinline__ void set_up() {
    if (threadIdx.x < kShape.stages) {
      free(threadIdx.x).set_up(kShape.warps * kShape.cluster);
      full(threadIdx.x).set_up_for_bulk_copies(kShape.copying_threads() + kShape.is_mapped);
    }
    if constexpr (kShape.cluster == 1) {
      __syncthreads();
    } else {
      asm volatile(
          "fence.mbarrier_init.release.cluster;\n"
          "barrier.cluster.arrive.relaxed;" ::
              : "memory");
      __syncthreads();
      asm volatile("barrier.cluster.wait;" ::: "memory");
    }
  }

  int stage() const { return stage_; }
  /// Of the stages that it has passed.
  uint32_t count() const { return count_; }

  __forceinline__ void advance() {
    ++count_;
    if (++stage_ < kShape.stages) return;
    stage_ = 0;
    phase_ ^= 1;
  }

  /// Has the copy engine bring x from this row and column on. By one thread.
  __forceinline__ void copy_inputs(const TensorMap& x, uint32_t row, uint32_t column) const {
    constexpr int kRows = kShape.height / kShape.cluster;
    const uint32_t skipped = blockIdx.x % kShape.cluster * kRows;
    full(stage_).arrive_and_expect(kShape.input_bytes());
#pragma unroll
    for (int panel = 0; panel < kShape.depth / 64; ++panel) {
      full(stage_).template start_panel_copy<kShape.cluster>(
          Layout::inputs_at(stage_) + 128 * (panel * kShape.height + skipped), x,
          column + 64 * panel, row + skipped);
    }
  }

  /// The stage is full once the copies that all copying threads have started are complete.
  __forceinline__ void fill() const { full(stage_).arrive_with_copies(); }

  __forceinline__ void await_full() const {
    full(stage_).wait(phase_);
    if constexpr (!kShape.is_mapped) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  /// By each multiplying warp, once its products have read the stage before this one.
  __forceinline__ void free_last() const {
    const PhasedBarrier last = free((stage_ == 0 ? kShape.stages : stage_) - 1);
    if (warp::lane() >= kShape.cluster) return;
    if constexpr (kShape.cluster == 1) {
      last.arrive();
    } else {
      last.arrive_in_block(warp::lane());
    }
  }

  /// Advances over stages as they become free, until it has passed so many.
  __forceinline__ void follow_to(uint32_t count) {
#pragma unroll 1
    for (; static_cast<int>(count - count_) > 0; advance()) free(stage_).wait(phase_);
  }

 private:
  static constexpr TileShape kShape = Layout::kShape;

  static PhasedBarrier full(int stage) { return PhasedBarrier(Layout::barriers() + 2 * stage); }
  static PhasedBarrier free(int stage) { return PhasedBarrier(Layout::barriers() + 2 * stage + 1); }

  int stage_ = 0;
  uint32_t phase_ = 0, count_ = 0;
};

}  // namespace mlx_like::cuda::projection
