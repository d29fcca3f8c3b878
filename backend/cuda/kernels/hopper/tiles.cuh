// The tiles of projection/tiles.cuh on compute capability 9.0.
//
// A block takes one tile after another. Its warps multiply in groups of four, and their products
// read x from shared memory while they unpack the next weights. The last four warps serve those,
// and give them most of their registers. They copy the operands; but where the shape has an outbox,
// two of them run the epilogue and write a tile's results during the products of the next.
#pragma once

#include "backend/cuda/kernels/hopper/tile_outbox.cuh"
#include "backend/cuda/kernels/hopper/tile_products.cuh"
#include "backend/cuda/kernels/hopper/tile_queue.cuh"
#include "backend/cuda/kernels/hopper/tile_stages.cuh"
#include "backend/cuda/kernels/projection/tile_copies.cuh"

namespace mlx_like::cuda::projection {

/// The parameter of a kernel whose x comes by the copy engine.
template <class Rest>
struct WithMap : Rest {
  TensorMap map_of_x;
};

/// kResident blocks share a multiprocessor.
template <class Layout, class Ending, int kResident>
class HopperTiles {
 public:
  /// Comes before the wait, and waits for itself.
  static __forceinline__ void run(const auto& p, Order order) {
    Queue::set_up();
    if constexpr (kShape.has_outbox) Outbox::set_up();
    Stages::set_up();
    if (threadIdx.x < kMultiplyingThreads) {
      set_registers<kMultiplyingRegisters>();
      multiply_tiles(p, order);
    } else {
      set_registers<kServingRegisters>();
      if (!kShape.has_outbox || threadIdx.x < kMultiplyingThreads + kCopyingThreads) {
        Layout::once_readable(p, order);
        copy_tiles(p, order);
      } else if constexpr (kShape.has_outbox) {
        write_tiles(p, order);
      }
    }
  }

 private:
  static constexpr TileShape kShape = Layout::kShape;
  using T = typename Layout::F::Type;
  using Weights = WeightsOf<Layout>;
  using Reader = typename Weights::Reader;
  using Stages = TileStages<Layout>;
  using Outbox = TileOutbox<Layout, Ending>;
  using Queue = TileQueue<Layout>;
  static_assert(!Layout::kIsGathered || !(kShape.is_mapped || kShape.has_outbox));

  static constexpr int kMultiplyingThreads = kShape.warps * kWarpSize;
  static constexpr int kCopyingThreads = kShape.copying_threads();
  static constexpr int kThreads = kMultiplyingThreads + kServingThreads;
  /// What each thread starts with, and how that is then shared out, all in multiples of 8.
  static constexpr int kRegisters = 65536 / (kThreads * kResident) / 8 * 8;
  static constexpr int kServingRegisters = kShape.has_outbox ? 88 : kRegisters >= 128 ? 72 : 48;
  static constexpr int kMultiplyingRegisters =
      (kRegisters * kThreads - kServingRegisters * kServingThreads) / kMultiplyingThreads / 8 * 8;

  template <int kCount>
  static __forceinline__ void set_registers() {
    if constexpr (kCount < kRegisters) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
    }
  }

  static __forceinline__ void copy_tiles(const auto& p, Order order) {
    const bool is_leader = threadIdx.x == kMultiplyingThreads;
    if constexpr (kShape.is_mapped) {
      if (is_leader) asm volatile("prefetch.tensormap [%0];" ::"l"(&p.map_of_x));
    }
    Stages at, freed;
    uint32_t last_turn = 0;
#pragma unroll 1
    for (uint32_t round = 0;; ++round) {
      const uint32_t number = Queue::claim(p, round);
      if (!Queue::has(p, number)) {
        Queue::announce(round);
        break;
      }
      const Layout tile(p, number, round);
      tile.template note_targets<kCopyingThreads>();
      TileCopies<Layout, kCopyingThreads> copies(tile);
      copies.find_weights();
      if (round > 0) copies.warm_weights();
      Queue::announce(round);
      // While earlier kernels still run, only weights can go ahead.
      const uint32_t early = round == 0 ? kShape.stages : 0;
#pragma unroll 1
      for (uint32_t i = 0; i < early; ++i) copies.copy_weights(i, i * kShape.depth);
      Queue::await(round);
      if constexpr (!kShape.is_mapped) copies.find_inputs();
      await_earlier(order);
#pragma unroll 1
      for (uint32_t k = 0; k < tile.depth; k += kShape.depth, at.advance()) {
        freed.follow_to(at.count() + 1 - kShape.stages);
        if constexpr (kShape.is_mapped) {
          if (is_leader) at.copy_inputs(p.map_of_x, tile.target(0), tile.first_k + k);
        } else {
          copies.copy_inputs(at.stage(), k);
        }
        if (Weights::turns_rings_at(k)) {
          if (Weights::overwrites_last_tile_at(k)) freed.follow_to(last_turn);
          last_turn = at.count();
        }
        if (k >= early * kShape.depth) copies.copy_weights(at.stage(), k);
        at.fill();
      }
    }
    // The cluster's other blocks still arrive at this one's barriers.
    if constexpr (kShape.cluster > 1) freed.follow_to(at.count());
  }

  static __forceinline__ void multiply_tiles(const auto& p, Order order) {
    Stages at;
    await_earlier(order);
#pragma unroll 1
    for (uint32_t round = 0;; ++round) {
      const uint32_t number = Queue::number_of(round);
      if (!Queue::has(p, number)) return;
      const Layout tile(p, number, round);
      Reader weights(tile);
      TileSums<Layout> own(tile);
      with_least_rows<32>(tile, [&]<int kRows> { multiply<kRows>(tile, weights, own, at); });
      if constexpr (kShape.has_outbox) {
        Outbox::put(tile, own);
        // With no products left to hide it, more threads write faster.
        if (Queue::is_last(p, round)) return Outbox::template write<kMultiplyingThreads>(p, tile);
      } else {
        own.template write<Ending>(p);
        Queue::retire(round);
      }
    }
  }

  template <int kRows>
  static __forceinline__ void multiply(const Layout& tile, Reader& weights, TileSums<Layout>& own,
                                       Stages& at) {
    __builtin_assume(tile.depth > 0);
#pragma unroll 1
    for (uint32_t k = 0; k < tile.depth; k += kShape.depth, at.advance()) {
      at.await_full();
      const warp::SwizzledTile<T, kShape.depth, kShape.height> x{
          reinterpret_cast<T*>(Layout::inputs_at(at.stage()))};
#pragma unroll
      for (int part = 0; part < kShape.depth / 32; ++part) {
        const typename Reader::Part loaded = weights.load(at.stage(), k, part);
#pragma unroll
        for (int first = 0; first < 2 * kShape.slabs; first += 2) {
          start_two_products<kRows>(own.sums, loaded, first, x, 32 * part);
          warp::wait_for_products<1>();
          if (part + first == 0 && k > 0) at.free_last();
        }
      }
    }
    warp::wait_for_products<0>();
    pin(own.sums);
    at.free_last();
  }

  static __forceinline__ void write_tiles(const auto& p, Order order) {
    await_earlier(order);
#pragma unroll 1
    for (uint32_t round = 0;; ++round) {
      const uint32_t number = Queue::number_of(round);
      if (!Queue::has(p, number)) return;
      const Layout tile(p, number, round);
      Outbox::warm(p, tile);
      if (Queue::is_last(p, round)) return;
      Outbox::template write<kShape.writing_threads()>(p, tile);
      Outbox::release();
    }
  }
};

}  // namespace mlx_like::cuda::projection
