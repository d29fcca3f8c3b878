// The tiles of projection/tiles.cuh on compute capability 9.0.
//
// The last four warps only copy, and give most of their registers to the others. Those multiply in
// groups of four, and their products read x from shared memory while they unpack the next weights.
// Each stage has a barrier that opens when it is full, and one that opens when it is free again.
//
// A block takes one tile after another. All its threads meet when a tile's products end: then the
// copies of the next tile start, while the sums of this one are written.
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
  /// Comes before the wait, and waits for itself.
  static __forceinline__ void run(const auto& p, Order order) {
    if (threadIdx.x < kShape.stages) {
      full(threadIdx.x).set_up(kCopyingThreads);
      free(threadIdx.x).set_up(kShape.warps);
    }
    if (threadIdx.x >= kMultiplyingThreads) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCopyingRegisters));
      copy_tiles(Layout::once_readable(p, order), order);
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kMultiplyingRegisters));
      multiply_tiles(p, order);
    }
  }

 private:
  using Reader = typename WeightsOf<Layout>::Reader;
  using T = typename Layout::F::Type;
  static constexpr TileShape kShape = Layout::kShape;
  static constexpr int kMultiplyingThreads = kShape.warps * kWarpSize;
  static constexpr int kThreads = kMultiplyingThreads + kCopyingThreads;
  /// What each thread starts with, and how that is then shared out, all in multiples of 8.
  static constexpr int kRegisters = 65536 / (kThreads * kResident) / 8 * 8;
  static constexpr int kCopyingRegisters = kRegisters >= 128 ? 72 : 48;
  static constexpr int kMultiplyingRegisters =
      (kRegisters * kThreads - kCopyingRegisters * kCopyingThreads) / kMultiplyingThreads / 8 * 8;

  /// A stage, and for each stage whether it has been passed an odd number of times.
  struct Cursor {
    uint32_t phase() const { return phases >> stage & 1; }

    __forceinline__ void advance() {
      phases ^= 1 << stage;
      stage = stage + 1 == kShape.stages ? 0 : stage + 1;
    }

    int stage = 0;
    uint32_t phases = 0;
  };

  static PhasedBarrier full(int stage) { return PhasedBarrier(Layout::barriers() + 2 * stage); }
  static PhasedBarrier free(int stage) { return PhasedBarrier(Layout::barriers() + 2 * stage + 1); }
  static void meet_all() { asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory"); }
  static void meet_copying() { asm volatile("bar.sync 2, %0;" ::"n"(kCopyingThreads) : "memory"); }
  static uint32_t count_of_tiles(const Parameters& p) { return p.row_tiles * p.column_tiles; }
  static int after(int slot) { return slot + 1 == kTileSlots ? 0 : slot + 1; }

  /// Tiles of grouped rows are unequal or empty, so each goes to the first block that asks.
  static __forceinline__ uint32_t next_tile(const Parameters& p, uint32_t last, bool is_first) {
    if (p.groups == nullptr) return is_first ? last : last + gridDim.x;
    while (true) {
      const uint32_t number = is_first ? last : gridDim.x + atomicAdd(p.claims, 1);
      if (number >= count_of_tiles(p) || Layout(p, number).rows() > 0) return number;
      is_first = false;
    }
  }

  static __forceinline__ void copy_tiles(const Parameters& p, Order order) {
    Cursor at;
    uint32_t number = blockIdx.x;
    bool is_first = true;
#pragma unroll 1
    for (int slot = 0;; slot = after(slot), is_first = false) {
      if (threadIdx.x == kMultiplyingThreads)
        Layout::slots()[slot].number = next_tile(p, number, is_first);
      meet_copying();
      number = Layout::slots()[slot].number;
      if (number >= count_of_tiles(p)) break;
      const Layout tile(p, number, slot);
      tile.template note_targets<kCopyingThreads>();
      TileCopies<Layout, kCopyingThreads> copies(tile);
      copies.find_weights();
      if (!is_first) copies.warm_weights();
      meet_all();
      // While earlier kernels still run, only weights can go ahead.
      const uint32_t early = is_first ? kShape.stages : 0;
#pragma unroll 1
      for (uint32_t i = 0; i < early; ++i) copies.copy_weights(i, i * kShape.depth);
      copies.find_inputs();
      await_earlier(order);
      at.stage = 0;
#pragma unroll 1
      for (uint32_t k = 0; k < tile.depth; k += kShape.depth, at.advance()) {
        if (k >= kShape.stages * kShape.depth) free(at.stage).wait(at.phase() ^ 1);
        if (k >= early * kShape.depth) copies.copy_weights(at.stage, k);
        copies.copy_inputs(at.stage, k);
        full(at.stage).arrive_with_copies();
      }
    }
    meet_all();
  }

  static __forceinline__ void multiply_tiles(const auto& p, Order order) {
    Cursor at;
    meet_all();
    await_earlier(order);
#pragma unroll 1
    for (int slot = 0;; slot = after(slot)) {
      const uint32_t number = __shfl_sync(warp::kAllLanes, Layout::slots()[slot].number, 0);
      if (number >= count_of_tiles(p)) return;
      const Layout tile(p, number, slot);
      Reader weights(tile);
      TileSums<Layout> own(tile);
      with_least_rows<32>(tile, [&]<int kRows> { multiply<kRows>(tile, weights, own, at); });
      meet_all();
      own.template write<Ending>(p);
    }
  }

  template <int kRows>
  static __forceinline__ void multiply(const Layout& tile, Reader& weights, TileSums<Layout>& own,
                                       Cursor& at) {
    at.stage = 0;
    int last_stage = 0;
#pragma unroll 1
    for (uint32_t k = 0; k < tile.depth; k += kShape.depth, last_stage = at.stage, at.advance()) {
      full(at.stage).wait(at.phase());
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      const warp::SwizzledTile<T, kShape.depth, kShape.height> x{
          reinterpret_cast<T*>(Layout::inputs_at(at.stage))};
#pragma unroll
      for (int part = 0; part < kShape.depth / 32; ++part) {
        const typename Reader::Part loaded = weights.load(at.stage, k, part);
#pragma unroll
        for (int first = 0; first < 2 * kShape.slabs; first += 2) {
          start_two_products<kRows>(own.sums, loaded, first, x, 32 * part);
          warp::wait_for_products<1>();
          if (part + first == 0 && k > 0 && warp::lane() == 0) free(last_stage).arrive();
        }
      }
    }
    warp::wait_for_products<0>();
    pin(own.sums);
    if (warp::lane() == 0) free(last_stage).arrive();
  }
};

}  // namespace mlx_like::cuda::projection
