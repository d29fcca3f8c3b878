// The loop of every fused kernel. A program that reduces nothing needs no more than this.
#pragma once

#include "backend/cuda/kernels/ops.cuh"
#include "backend/cuda/kernels/signal.cuh"
#include "backend/cuda/kernels/tile.cuh"

namespace mlx_like::cuda {

/// A thread's place among those that share a row: it is in one of several crews of equal size.
template <class Index>
struct Share {
  Index member, crew_size;
  Index crew, crew_count;
};

/// Calls `body` with tiles that, over all the sharing threads, cover the row once. Neighbours in a
/// crew take neighbouring vectors.
template <class Variant, class Body>
__forceinline__ void sweep_row(const typename Variant::Parameters& p, const Point<Variant>& row,
                               const Share<typename Variant::Index>& share, const Body& body) {
  using Index = typename Variant::Index;
  constexpr int kUnroll = Variant::kUnroll;
  constexpr int kStep = Variant::kAcross ? 1 : Variant::kWidth;
  const auto place = [&](auto& tile, int vector, Index position, bool live) {
    tile.points[vector] = row;
    tile.points[vector].template unravel<Variant::kKeptRank, Variant::kRank>(p.axes, position);
    tile.positions[vector] = position;
    tile.live[vector] = live;
  };

  const auto length = static_cast<Index>(p.frame.row_length);
  const Index vectors = length / kStep;
  const Index crew_share = share.crew_size * kUnroll;
#pragma unroll 1
  for (Index first = share.crew * crew_share + share.member; first < vectors;
       first += share.crew_count * crew_share) {
    Tile<Variant, kUnroll, Variant::kWidth> tile{p};
#pragma unroll
    for (int v = 0; v < kUnroll; ++v) {
      const Index vector = first + v * share.crew_size;
      const bool live = v == 0 || vector < vectors;
      place(tile, v, (live ? vector : first) * kStep, live);
    }
    body(tile);
  }

  if constexpr (Variant::kHasTail) {
    if (share.crew != 0) return;
#pragma unroll 1
    for (Index i = vectors * kStep + share.member; i < length; i += share.crew_size) {
      Tile<Variant, 1, 1> tile{p};
      place(tile, 0, i, true);
      body(tile);
    }
  }
}

/// In a program that reduces nothing, each block is a crew, and the whole space is the row.
template <class Index>
__forceinline__ Share<Index> share_of_grid() {
  return {threadIdx.x, blockDim.x, blockIdx.x, gridDim.x};
}

}  // namespace mlx_like::cuda
