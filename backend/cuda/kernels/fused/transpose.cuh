// Transposes. Each thread takes a square of points, and so has whole vectors both of the operands
// that are dense along the last axis and of those that are dense along the other axis.
#pragma once

#include "backend/cuda/kernels/fused/sweep.cuh"

namespace mlx_like::cuda {

/// Calls `body` with the thread's square, if it has one. Both sides' extents are whole squares.
template <class Variant, class Body>
__forceinline__ void sweep_squares(const typename Variant::Parameters& p, const Body& body) {
  using Index = typename Variant::Index;
  constexpr int kSide = Variant::kWidth;
  constexpr int kLast = Variant::kRank - 1;
  // A warp takes 8 squares along the last axis by 4, which is whole sectors both ways.
  const Index along = threadIdx.x % 8 + threadIdx.x / kWarpSize % 2 * 8;
  const Index down = threadIdx.x / 8 % 4 + threadIdx.x / (2 * kWarpSize) * 4;

  Point<Variant> corner;
  Index block = blockIdx.x;
  bool exists = true;
#pragma unroll
  for (int axis = kLast; axis >= 0; --axis) {
    const auto extent = static_cast<Index>(p.axes[axis].extent);
    const bool is_side = axis == kLast || axis == Variant::kTransposeAxis;
    const Index span = is_side ? kTransposeSide * kSide : 1;
    const Index count = (extent + span - 1) / span;
    corner.coordinates[axis] =
        block % count * span + (is_side ? (axis == kLast ? along : down) * kSide : 0);
    exists &= corner.coordinates[axis] < extent;
    block /= count;
  }
  if (!exists) return;

  Tile<Variant, kSide, kSide> tile{p};
#pragma unroll
  for (int v = 0; v < kSide; ++v) {
    tile.points[v] = corner;
    tile.points[v].coordinates[Variant::kTransposeAxis] += v;
    tile.live[v] = true;
  }
  body(tile);
}

}  // namespace mlx_like::cuda
