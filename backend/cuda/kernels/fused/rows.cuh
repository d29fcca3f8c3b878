// Programs that reduce. A team of threads sweeps each row, and the block's shape says how:
//
//   x  rows abreast: above 1 where memory is contiguous across rows; at most a warp
//   y  the members of a team
//   z  further rows
//
// Each is a power of two, and a block holds whole warps. Blocks along the grid's y split a row.
// Results merge in an order that the shape alone fixes, so they repeat bit for bit.
#pragma once

#include "backend/cuda/kernels/fused/running.cuh"
#include "backend/cuda/kernels/fused/sweep.cuh"

namespace mlx_like::cuda {

extern __shared__ uint4 shared_memory[];

template <class Variant>
class Team {
 public:
  using Index = typename Variant::Index;
  static constexpr int kRows = Variant::kAcross ? Variant::kWidth : 1;

  /// A team past the last row repeats that row, since its threads must still meet every barrier.
  __forceinline__ explicit Team(const typename Variant::Parameters& p) : p_(p) {
    const Index wanted = (Index{blockIdx.x} * blockDim.z + threadIdx.z) * blockDim.x + threadIdx.x;
    const Index count = static_cast<Index>(p.frame.row_count) / kRows;
    number_ = wanted < count ? wanted : count - 1;
    writes_ = wanted < count && threadIdx.y == 0;
    origin_.template unravel<0, Variant::kKeptRank>(p.axes, number_ * kRows);
  }

  /// Where per-row instructions run. Every member computes them, and one stores.
  __forceinline__ Tile<Variant, 1, kRows> row() const { return {p_, {origin_}, {0}, {writes_}}; }

  template <class Reduction, class T>
  __forceinline__ auto start() const {
    static_assert(sizeof(Partial<Reduction, T>) <= Variant::kStateSize);
    return Running<Reduction, T, kRows>::empty();
  }

  template <class Body>
  __forceinline__ void sweep(const Body& body) const {
    if (is_stage(Stage::merge)) return;
    sweep_row(p_, origin_, {threadIdx.y, blockDim.y, blockIdx.y, gridDim.y}, body);
  }

  /// The thread's part of a row that the team holds. A team has a member for each edge.
  __forceinline__ auto tile() const {
    const RowParts<Variant> parts(p_, origin_);
    const bool exists = threadIdx.y < parts.vectors;
    auto part = tile_at < Variant::kHasEdges
                    ? 1
                    : 0 > (p_, origin_, Index{exists ? threadIdx.y : 0}, Index{blockDim.y});
#pragma unroll
    for (bool& live : part.live) live &= exists;
    if constexpr (Variant::kHasEdges) {
      const bool has_edge = threadIdx.y < parts.edges;
      place(part, Variant::kUnroll, origin_, has_edge ? parts.edge(threadIdx.y) : 0, has_edge);
    }
    return part;
  }

  /// Gives every member the team's result. `number` counts the reductions of a sweep.
  template <class State>
  __forceinline__ void finish(State& state, int number) const {
    if (is_stage(Stage::merge)) {
#pragma unroll 4
      for (uint32_t split = threadIdx.y; split < p_.frame.splits; split += blockDim.y) {
        state.merge(partial<State>(number, split));
      }
    }
    merge_in_warp(state);
    if (blockDim.x * blockDim.y > kWarpSize) merge_warps(state);
    if (is_stage(Stage::partial) && writes_) partial<State>(number, blockIdx.y) = state;
  }

 private:
  bool is_stage(Stage stage) const { return Variant::kCanSplit && p_.frame.stage == stage; }

  template <class State>
  __forceinline__ State& partial(int number, uint32_t split) const {
    const uint64_t rows = p_.frame.row_count;
    char* const all = p_.frame.scratch + number * rows * p_.frame.splits * Variant::kStateSize;
    return reinterpret_cast<State*>(all)[split * (rows / kRows) + number_];
  }

  template <class State>
  __forceinline__ static void merge_in_warp(State& state) {
    const uint32_t end = min(blockDim.x * blockDim.y, kWarpSize);
    if (blockDim.x == 1 && end == kWarpSize) {
#pragma unroll
      for (uint32_t bit = 1; bit < kWarpSize; bit *= 2) state.merge(state.of_partner(bit));
    } else {
#pragma unroll 1
      for (uint32_t bit = blockDim.x; bit < end; bit *= 2) state.merge(state.of_partner(bit));
    }
  }

  /// Each warp shares its result for each row abreast, and then merges those of all the team's.
  template <class State>
  __forceinline__ static void merge_warps(State& state) {
    const uint32_t thread = threadIdx.y * blockDim.x + threadIdx.x;
    const uint32_t lane = thread % kWarpSize;
    const uint32_t count = blockDim.x * blockDim.y / kWarpSize * blockDim.x;
    State* const shared = reinterpret_cast<State*>(shared_memory) + threadIdx.z * count;
    __syncthreads();  // An earlier reduction may still be reading.
    if (lane < blockDim.x) shared[thread / kWarpSize * blockDim.x + lane] = state;
    __syncthreads();
    state = State::empty();
#pragma unroll 1
    for (uint32_t i = lane; i < count; i += kWarpSize) state.merge(shared[i]);
    merge_in_warp(state);
  }

  const typename Variant::Parameters& p_;
  Point<Variant> origin_{};
  /// Of the row, or of the vector of rows.
  Index number_;
  bool writes_;
};

}  // namespace mlx_like::cuda
