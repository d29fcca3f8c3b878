// Many rows of halves times weights, on tensor cores.
//
// The product is taken transposed. The weights are the operand that comes from registers, where
// they are unpacked, and x is the one that comes from shared memory. So a tile may have any
// multiple of 8 rows, gathered from anywhere. Both arrive some stages ahead.
//
// Here each warp both copies and multiplies. hopper/tiles.cuh has the same parts in other hands.
//
// blockIdx: the tile, the part of k.
#pragma once

#include "backend/cuda/kernels/projection/tile_copies.cuh"
#include "backend/cuda/kernels/projection/tile_sums.cuh"

namespace mlx_like::cuda::projection {

template <class Layout, class Ending>
class Tiles {
 public:
  /// Comes before the wait.
  __forceinline__ Tiles(const Parameters& p, Order order)
      : tile_(Layout::once_readable(p, order), blockIdx.x), copies_(tile_) {
    if (tile_.rows() <= 0) return;
    copies_.find_weights();
#pragma unroll
    for (int stage = 0; stage < kAhead; ++stage) copies_.copy_weights(stage, stage * kShape.depth);
    tile_.template note_targets<kThreads>();
  }

  __forceinline__ void run(const auto& p) {
    if (tile_.rows() <= 0) return;
    if constexpr (Layout::kIsGathered) __syncthreads();
    copies_.find_inputs();
    TileSums<Layout> own(tile_);
    with_least_rows<(kShape.height <= 32 ? 8 : 32)>(tile_,
                                                    [&]<int kRows> { multiply<kRows>(own); });
    own.template write<Ending>(p);
  }

 private:
  using Reader = typename WeightsOf<Layout>::Reader;
  static constexpr TileShape kShape = Layout::kShape;
  static constexpr int kThreads = kShape.warps * kWarpSize;
  static constexpr int kAhead = kShape.stages - 1;

  template <int kRows>
  __forceinline__ void multiply(TileSums<Layout>& own) const {
#pragma unroll
    for (int stage = 0; stage < kAhead; ++stage) {
      copies_.template copy_inputs<kRows>(stage, stage * kShape.depth);
      commit_copies();
    }
    Reader weights(tile_);
    const int row = warp::lane() % 8;
    const auto half_of_panel = [&](int half) {
      return kept_shared(Layout::inputs_at(0) + 128 * row +
                         16 * ((4 * half + warp::lane() / 8) ^ row));
    };
    const char* const x[] = {half_of_panel(0), half_of_panel(1)};
    int stage = 0;
    int free_stage = kAhead;
#pragma unroll 1
    for (uint32_t k = 0; k < tile_.depth; k += kShape.depth) {
      wait_for_copies<kAhead - 1>();
      __syncthreads();
      copies_.copy_weights(free_stage, k + kAhead * kShape.depth);
      copies_.template copy_inputs<kRows>(free_stage, k + kAhead * kShape.depth);
      commit_copies();
#pragma unroll
      for (int part = 0; part < kShape.depth / 32; ++part) {
        add_part<kRows>(
            own, weights.load(stage, k, part),
            x[part % 2] + stage * kShape.input_bytes() + part / 2 * 128 * kShape.height);
      }
      free_stage = stage;
      stage = stage + 1 == kShape.stages ? 0 : stage + 1;
    }
  }

  template <int kRows>
  static __forceinline__ void add_part(TileSums<Layout>& own, const typename Reader::Part& weights,
                                       const char* x) {
    uint32_t a[kShape.slabs][2][4];
#pragma unroll
    for (int j = 0; j < 2 * kShape.slabs; ++j) weights.unpack(a[j / 2][j % 2], j / 2, j % 2);
#pragma unroll
    for (int i = 0; i < kRows / 8; ++i) {
      uint32_t b[4];
      warp::load_matrices<false>(b, x + 1024 * i);
#pragma unroll
      for (int j = 0; j < 2 * kShape.slabs; ++j) {
        const int slab = j % kShape.slabs;
        const int half = j / kShape.slabs;
        warp::mma<typename Layout::F::Type>(own.sums[slab][i], a[slab][half], b[2 * half],
                                            b[2 * half + 1]);
      }
    }
  }

  const Layout tile_;
  TileCopies<Layout, kThreads> copies_;
};

}  // namespace mlx_like::cuda::projection
