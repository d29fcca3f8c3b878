// The tiles of projection/tiles.cuh on compute capability 9.0.
//
// The last four warps only copy, and give most of their registers to the others. Those multiply in
// groups of four, and their products read x from shared memory while they unpack the next weights.
// Each stage has a barrier that opens when it is full, and one that opens when it is free again.
#pragma once

#include "backend/cuda/kernels/hopper/phased_barrier.cuh"
#include "backend/cuda/kernels/hopper/tile_products.cuh"
#include "backend/cuda/kernels/projection/tile_copies.cuh"
#include "backend/cuda/kernels/projection/tile_sums.cuh"

namespace mlx_like::cuda::projection {

/// kResident blocks share a multiprocessor.
template <class Layout, class Ending, int kResident>
class HopperTiles {
 public:
  /// Comes before the wait.
  __forceinline__ HopperTiles(const Parameters& p, Order order) : tile_(p, order), copies_(tile_) {
    if (tile_.rows() <= 0) return;
    if (threadIdx.x < kShape.stages) {
      full(threadIdx.x).set_up(kCopyingThreads);
      free(threadIdx.x).set_up(kShape.warps);
    }
    __syncthreads();
    if (!is_copying()) return;
    copies_.find_weights();
#pragma unroll 1
    for (int stage = 0; stage < kShape.stages; ++stage)
      copies_.copy_weights(stage, stage * kShape.depth);
  }

  __forceinline__ void run(const auto& p) {
    if (tile_.rows() <= 0) return;
    if (is_copying()) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCopyingRegisters));
      copies_.find_inputs();
      with_least_rows(tile_, [&]<int kRows> { copy<kRows>(); });
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kMultiplyingRegisters));
      TileSums<Layout> own(tile_);
      with_least_rows(tile_, [&]<int kRows> { multiply<kRows>(own); });
      own.template write<Ending>(p);
    }
  }

 private:
  using T = typename Layout::F::Type;
  static constexpr TileShape kShape = Layout::kShape;
  static constexpr int kMultiplyingThreads = kShape.warps * kWarpSize;
  static constexpr int kThreads = kMultiplyingThreads + kCopyingThreads;
  /// What each thread starts with, and how that is then shared out, all in multiples of 8.
  static constexpr int kRegisters = 65536 / (kThreads * kResident) / 8 * 8;
  static constexpr int kCopyingRegisters = kRegisters >= 128 ? 56 : 48;
  static constexpr int kMultiplyingRegisters =
      (kRegisters * kThreads - kCopyingRegisters * kCopyingThreads) / kMultiplyingThreads / 8 * 8;

  /// A stage, and whether the ring of stages has been passed an odd number of times.
  struct Cursor {
    __forceinline__ void advance() {
      if (++stage < kShape.stages) return;
      stage = 0;
      phase ^= 1;
    }

    int stage = 0;
    uint32_t phase = 0;
  };

  static bool is_copying() { return threadIdx.x >= kMultiplyingThreads; }
  static PhasedBarrier full(int stage) { return PhasedBarrier(Layout::barriers() + 2 * stage); }
  static PhasedBarrier free(int stage) { return PhasedBarrier(Layout::barriers() + 2 * stage + 1); }

  template <int kRows>
  __forceinline__ void copy() const {
    Cursor at;
#pragma unroll 1
    for (uint32_t k = 0; k < tile_.depth; k += kShape.depth, at.advance()) {
      if (k >= kShape.stages * kShape.depth) {
        free(at.stage).wait(at.phase ^ 1);
        copies_.copy_weights(at.stage, k);
      }
      copies_.template copy_inputs<kRows>(at.stage, k);
      full(at.stage).arrive_with_copies();
    }
    commit_copies();
    wait_for_copies();
  }

  template <int kRows>
  __forceinline__ void multiply(TileSums<Layout>& own) const {
    Cursor at;
    int last_stage = 0;
#pragma unroll 1
    for (uint32_t k = 0; k < tile_.depth; k += kShape.depth, last_stage = at.stage, at.advance()) {
      full(at.stage).wait(at.phase);
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#pragma unroll
      for (int part = 0; part < kShape.depth / 32; ++part) {
        typename TileSums<Layout>::Factors a;
        own.unpack(a, at.stage, k, part);
        const warp::SwizzledTile<T, kShape.depth, kShape.height> x{
            reinterpret_cast<T*>(Layout::inputs_at(at.stage))};
        start_products<kRows>(own.sums, a, x, 32 * part);
        warp::wait_for_products<1>();
        if (part == 0 && k > 0 && warp::lane() == 0) free(last_stage).arrive();
      }
    }
    warp::wait_for_products<0>();
    pin(own.sums);
  }

  const Layout tile_;
  TileCopies<Layout, kCopyingThreads> copies_;
};

}  // namespace mlx_like::cuda::projection
