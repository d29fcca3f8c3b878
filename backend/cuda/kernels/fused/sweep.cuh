// The loop of every fused kernel. A program that reduces nothing needs no more than this.
#pragma once

#include "backend/cuda/kernels/common/signal.cuh"
#include "backend/cuda/kernels/fused/ops.cuh"
#include "backend/cuda/kernels/fused/tile.cuh"

namespace mlx_like::cuda {

/// A thread's place among those that share a row: it is in one of several crews of equal size.
template <class Index>
struct Share {
  Index member, crew_size;
  Index crew, crew_count;
};

template <class At, class Variant>
__forceinline__ void place(At& tile, int vector, const Point<Variant>& row,
                           typename Variant::Index position, bool live) {
  tile.points[vector] = row;
  tile.points[vector].template unravel<Variant::kKeptRank, Variant::kRank>(tile.p.axes, position);
  tile.positions[vector] = position;
  tile.live[vector] = live;
}

/// The elements from one of a row's vectors to the next.
template <class Variant>
inline constexpr int kStep = Variant::kAcross ? 1 : Variant::kWidth;

/// How a row divides into whole vectors and the edges before and after them.
template <class Variant>
struct RowParts {
  using Index = typename Variant::Index;

  __forceinline__ RowParts(const typename Variant::Parameters& p, const Point<Variant>& row) {
    // A row with edges has one axis.
    const auto length = static_cast<Index>(Variant::kHasEdges ? p.axes[Variant::kRank - 1].extent
                                                              : p.frame.row_length);
    if constexpr (Variant::kAnchor >= 0) {
      const auto& anchor = p.operands[Variant::kAnchor];
      auto start =
          static_cast<uint32_t>(reinterpret_cast<uint64_t>(anchor.origin) / Variant::kAnchorSize);
#pragma unroll
      for (int axis = 0; axis < Variant::kKeptRank; ++axis) {
        start += static_cast<uint32_t>(row.coordinates[axis]) *
                 static_cast<uint32_t>(anchor.strides[axis]);
      }
      head = -start % Variant::kWidth;
    }
    vectors = (length - head) / kStep<Variant>;
    edges = length - vectors * kStep<Variant>;
  }

  // Both give a position along the row.
  Index vector(Index i) const { return head + i * kStep<Variant>; }
  Index edge(Index i) const { return i < head ? i : i + vectors * kStep<Variant>; }

  /// The edges before the first vector.
  Index head = 0;
  Index vectors, edges;
};

/// The row's vectors `first`, which exists, `first + stride` and so on. An edge is left unplaced.
template <int kEdges = 0, class Variant, class Index>
__forceinline__ auto tile_at(const typename Variant::Parameters& p, const Point<Variant>& row,
                             Index first, Index stride) {
  const RowParts<Variant> parts(p, row);
  Tile<Variant, Variant::kUnroll, Variant::kWidth, kEdges> tile{p};
#pragma unroll
  for (int v = 0; v < Variant::kUnroll; ++v) {
    const Index vector = first + v * stride;
    const bool live = v == 0 || vector < parts.vectors;
    place(tile, v, row, parts.vector(live ? vector : first), live);
  }
  return tile;
}

/// Calls `body` with tiles that, over all the sharing threads, cover the row once. Neighbours in a
/// crew take neighbouring vectors.
template <class Variant, class Body>
__forceinline__ void sweep_row(const typename Variant::Parameters& p, const Point<Variant>& row,
                               const Share<typename Variant::Index>& share, const Body& body) {
  using Index = typename Variant::Index;
  const RowParts<Variant> parts(p, row);
  const Index crew_share = share.crew_size * Variant::kUnroll;
#pragma unroll 1
  for (Index first = share.crew * crew_share + share.member; first < parts.vectors;
       first += share.crew_count * crew_share) {
    body(tile_at(p, row, first, share.crew_size));
  }

  if constexpr (Variant::kHasEdges) {
    if (share.crew != 0) return;
#pragma unroll 1
    for (Index i = share.member; i < parts.edges; i += share.crew_size) {
      Tile<Variant, 1, 1> tile{p};
      place(tile, 0, row, parts.edge(i), true);
      body(tile);
    }
  }
}

/// For a program that reduces nothing, and whose last axis has edges. Each line along that axis is
/// a row, with a warp for every tile's worth of it.
template <class Variant, class Body>
__forceinline__ void sweep_lines(const typename Variant::Parameters& p, const Body& body) {
  using Index = typename Variant::Index;
  constexpr Index kSpan = kWarpSize * Variant::kUnroll;
  const auto vectors = static_cast<Index>(p.axes[Variant::kRank - 1].extent) / Variant::kWidth;
  const Index warps = (vectors + kSpan - 1) / kSpan;
  const Index warp = Index{blockIdx.x} * (blockDim.x / kWarpSize) + threadIdx.x / kWarpSize;
  Point<Variant> line{};
  line.template unravel<0, Variant::kKeptRank>(p.axes, warp / warps);
  if (line.coordinates[0] >= static_cast<Index>(p.axes[0].extent)) return;
  sweep_row(p, line, {threadIdx.x % kWarpSize, kWarpSize, warp % warps, warps}, body);
}

/// In a program that reduces nothing, each block is a crew, and the whole space is the row.
template <class Index>
__forceinline__ Share<Index> share_of_grid() {
  return {threadIdx.x, blockDim.x, blockIdx.x, gridDim.x};
}

/// Calls `body` with the parameters of the block's step, and its share of that step's row.
template <class Index, class Parameters, class Body>
__forceinline__ void take_part(const BatchParameters<Parameters>& batch, const Body& body) {
  uint32_t step = 0;
#pragma unroll
  for (uint32_t stride = kBatchSize / 2; stride > 0; stride /= 2) {
    if (blockIdx.x >= batch.ends[step + stride - 1]) step += stride;
  }
  const uint32_t first = step == 0 ? 0 : batch.ends[step - 1];
  body(batch.steps[step],
       Share<Index>{threadIdx.x, blockDim.x, blockIdx.x - first, batch.ends[step] - first});
}

}  // namespace mlx_like::cuda
