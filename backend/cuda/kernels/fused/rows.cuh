// Programs that reduce. A team of threads sweeps each row, and the block's shape says how:
//
//   x  rows abreast: above 1 where memory is contiguous across rows; at most a warp
//   y  the members of a team
//   z  further rows
//
// Each is a power of two, and a block holds whole warps. Blocks along the grid's y split a row.
// Results merge in an order that the shape alone fixes, so they repeat bit for bit.
#pragma once

#include "backend/cuda/kernels/common/block.cuh"
#include "backend/cuda/kernels/fused/running.cuh"
#include "backend/cuda/kernels/fused/sweep.cuh"

namespace mlx_like::cuda {

template <class Variant>
class Team {
 public:
  using Index = typename Variant::Index;
  static constexpr int kRows = Variant::kAcross ? Variant::kWidth : 1;

  /// A team past the last row repeats that row, since its threads must still meet every barrier.
  __forceinline__ explicit Team(const typename Variant::Parameters& p,
                                const Block& block = Block::whole())
      : p_(p), block_(block) {
    const Index wanted =
        (Index{block_.number.x} * block_.size.z + block_.thread.z) * block_.size.x +
        block_.thread.x;
    const Index count = static_cast<Index>(p.frame.row_count) / kRows;
    number_ = wanted < count ? wanted : count - 1;
    writes_ = wanted < count && block_.thread.y == 0;
    origin_.template unravel<0, Variant::kKeptRank>(p.axes, number_ * kRows);
    origin_.is_spare = wanted >= count;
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
    sweep_row(p_, origin_, {block_.thread.y, block_.size.y, block_.number.y, block_.count.y}, body);
  }

  __forceinline__ bool can_hold_row() const {
    return p_.frame.row_length <= block_.size.y * Variant::kUnroll * Variant::kWidth;
  }

  /// The thread's part of a row that the team holds. A team has a member for each edge.
  __forceinline__ auto tile() const {
    const RowParts<Variant> parts(p_, origin_);
    const bool exists = block_.thread.y < parts.vectors;
    auto part = tile_at < Variant::kHasEdges
                    ? 1
                    : 0 > (p_, origin_, Index{exists ? block_.thread.y : 0}, Index{block_.size.y});
#pragma unroll
    for (bool& live : part.live) live &= exists;
    if constexpr (Variant::kHasEdges) {
      const bool has_edge = block_.thread.y < parts.edges;
      place(part, Variant::kUnroll, origin_, has_edge ? parts.edge(block_.thread.y) : 0, has_edge);
    }
    return part;
  }

  /// Gives every member the team's result. `number` counts the reductions of a sweep.
  template <class State>
  __forceinline__ void finish(State& state, int number) const {
    if (is_stage(Stage::merge)) {
#pragma unroll 4
      for (uint32_t split = block_.thread.y; split < p_.frame.splits; split += block_.size.y) {
        state.merge(partial<State>(number, split));
      }
    }
    merge_in_warp(state);
    if (block_.size.x * block_.size.y > kWarpSize) merge_warps(state);
    if (is_stage(Stage::partial) && writes_) partial<State>(number, block_.number.y) = state;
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
  __forceinline__ void merge_in_warp(State& state) const {
    const uint32_t end = min(block_.size.x * block_.size.y, kWarpSize);
    if (block_.size.x == 1 && end == kWarpSize) {
#pragma unroll
      for (uint32_t bit = 1; bit < kWarpSize; bit *= 2) state.merge(state.of_partner(bit));
    } else {
#pragma unroll 1
      for (uint32_t bit = block_.size.x; bit < end; bit *= 2) state.merge(state.of_partner(bit));
    }
  }

  /// Each warp shares its result for each row abreast, and then merges those of all the team's.
  template <class State>
  __forceinline__ void merge_warps(State& state) const {
    const uint32_t thread = block_.thread.y * block_.size.x + block_.thread.x;
    const uint32_t lane = thread % kWarpSize;
    const uint32_t count = block_.size.x * block_.size.y / kWarpSize * block_.size.x;
    State* const shared = reinterpret_cast<State*>(shared_memory) + block_.thread.z * count;
    block_.sync();  // An earlier reduction may still be reading.
    if (lane < block_.size.x) shared[thread / kWarpSize * block_.size.x + lane] = state;
    block_.sync();
    if (!Variant::kAcross && block_.size.x == 1) {
      // A team of few warps needs few exchanges.
      state = shared[lane & (count - 1)];
#pragma unroll
      for (uint32_t bit = 1; bit < kWarpSize && bit < count; bit *= 2)
        state.merge(state.of_partner(bit));
      return;
    }
    // Vectors of rows are many bytes, so one warp merges them for all.
    if (kRows == 1 || thread < kWarpSize) {
      state = State::empty();
#pragma unroll(kRows == 1 ? 1 : 4)
      for (uint32_t i = lane; i < count; i += kWarpSize) state.merge(shared[i]);
      merge_in_warp(state);
      if (kRows > 1 && lane < block_.size.x) shared[lane] = state;
    }
    if constexpr (kRows > 1) {
      block_.sync();
      state = shared[block_.thread.x];
    }
  }

  const typename Variant::Parameters& p_;
  const Block block_;
  Point<Variant> origin_{};
  /// Of the row, or of the vector of rows.
  Index number_;
  bool writes_;
};

}  // namespace mlx_like::cuda
