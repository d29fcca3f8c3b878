// What runs the fused programs around a product: the prologue, which makes x, and the epilogue,
// which takes the sums. The host generates a struct for each, with the members of `Nothing`.
#pragma once

#include "backend/cuda/kernels/common/order.cuh"
#include "backend/cuda/kernels/fused/running.cuh"
#include "backend/cuda/kernels/fused/sweep.cuh"
#include "backend/cuda/kernels/projection/weights.cuh"

namespace mlx_like::cuda::projection {

struct Nothing {
  struct Variant {
    using Parameters = uint64_t;
    static constexpr int kMembers = 1;
  };

  /// Makes the program's first loads, and returns a function that does the rest.
  static __forceinline__ auto start(const auto&...) {
    return [](const auto&...) {};
  }
};

template <class T, Layout kLayout, class At>
__forceinline__ void warm_operand(const At& at, int slot) {
#pragma unroll
  for (int v = 0; v < At::kVectors; ++v) {
    prefetch(at.template address<T, kLayout>(slot, v * At::kWidth));
  }
}

/// As `Team` in fused/rows.cuh, for neighbouring threads of a block that hold a row.
template <class Variant>
class BlockTeam {
 public:
  using Index = typename Variant::Index;
  static constexpr int kMembers = Variant::kMembers;

  /// A team that does not exist repeats the row of one that does, and stores the same values again.
  __forceinline__ BlockTeam(const typename Variant::Parameters& p, Index row, bool exists)
      : p_(p), exists_(exists) {
    if constexpr (Variant::kKeptRank > 0)
      origin_.template unravel<0, Variant::kKeptRank>(p.axes, row);
  }

  /// Every block runs the whole of a prologue, and keeps x in its shared memory.
  static __forceinline__ BlockTeam of_prologue(const typename Variant::Parameters& p) {
    const bool exists = threadIdx.x / kMembers < p.frame.row_count;
    return {p, exists ? threadIdx.x / kMembers : 0, exists};
  }

  __forceinline__ Tile<Variant, 1, 1> row() const {
    return {p_, {origin_}, {0}, {exists_ && member() == 0}};
  }

  __forceinline__ auto tile() const {
    const bool has_part = member() < static_cast<Index>(p_.frame.row_length) / Variant::kWidth;
    auto part = tile_at(p_, origin_, has_part ? member() : 0, Index{kMembers});
#pragma unroll
    for (bool& live : part.live) live &= has_part;
    return part;
  }

  template <class Reduction, class T>
  __forceinline__ auto start() const {
    return Running<Reduction, T, 1>::empty();
  }

  template <class State>
  __forceinline__ void finish(State& state, int /*number*/) const {
    merge_lanes<(kWarps > 0 ? kWarpSize : kMembers)>(state);
    if constexpr (kWarps > 1) {
      // The reduction before this one may still be reading, but none before that.
      __shared__ alignas(16) char rooms[2][kWarpSize * sizeof(State)];
      State* const states = reinterpret_cast<State*>(rooms[finished_++ % 2]);
      if (warp::lane() == 0) states[warp::number()] = state;
      __syncthreads();
      state = states[warp::number() / kWarps * kWarps + warp::lane() % kWarps];
      merge_lanes<kWarps>(state);
    }
  }

 private:
  static constexpr int kWarps = kMembers / kWarpSize;

  static Index member() { return threadIdx.x % kMembers; }

  template <int kLanes, class State>
  static __forceinline__ void merge_lanes(State& state) {
#pragma unroll
    for (uint32_t bit = 1; bit < kLanes; bit *= 2) state.merge(state.of_partner(bit));
  }

  const typename Variant::Parameters& p_;
  const bool exists_;
  Point<Variant> origin_{};
  mutable int finished_ = 0;
};

/// For the prologue's stores to global memory, which one block makes for all.
__forceinline__ InPlace once() { return {.stores = blockIdx.x == 0}; }

/// For its stores of x, which go to the block's copy.
struct InCopy {
  void* place(const void* own) const {
    return static_cast<char*>(copy) + static_cast<uint32_t>(static_cast<const char*>(own) -
                                                            static_cast<const char*>(original));
  }

  static constexpr bool stores = true;
  void* copy;
  const void* original;
};

/// Neighbours in a row of the output, of which the first `count` exist.
struct Run {
  int64_t start;
  int count;
};

/// What becomes of the sums of kOutputCount matrices. They are stored, or go to the epilogue, or
/// both, in vectors of kWidth.
template <class Out, class Epilogue, int kOutputCount, int kWidth, bool kStores>
struct Ending {
  static constexpr int kOutputs = kOutputCount;
  static constexpr int kVector = kWidth;
  static constexpr bool kHasEpilogue = !kSame<Epilogue, Nothing>;
  /// The lanes that share a row of an epilogue that reduces.
  static constexpr int kMembers = Epilogue::Variant::kMembers;

  /// Each pack holds the runs in turn, all equally long. `which` is the first matrix.
  template <int kRuns, int kLanes>
  static __forceinline__ void write(const auto& p, int which, const Run (&runs)[kRuns],
                                    const Pack<float, kLanes> (&sums)[kOutputs]) {
    finish(p, which, runs, sums, start<kLanes>(p, runs));
  }

  /// The part of `write` that needs no sums: the epilogue's loads. It returns the rest of that.
  template <int kLanes, int kRuns>
  static __forceinline__ auto start(const auto& p, const Run (&runs)[kRuns]) {
    if constexpr (kHasEpilogue) {
      return Epilogue::start(tile_of<kLanes>(p, runs));
    } else {
      return Nothing::start();
    }
  }

  /// The same for an epilogue that reduces.
  static __forceinline__ auto start_row(const auto& p, int64_t row, bool exists) {
    using Team = BlockTeam<typename Epilogue::Variant>;
    return Epilogue::start(Team(p.epilogue, static_cast<typename Team::Index>(row), exists));
  }

  template <int kRuns, int kLanes>
  static __forceinline__ void finish(const auto& p, int which, const Run (&runs)[kRuns],
                                     const Pack<float, kLanes> (&sums)[kOutputs],
                                     const auto& started) {
    const Pack<Out, kLanes> first = narrow<Out>(sums[0]);
    const Pack<Out, kLanes> second = narrow<Out>(sums[kOutputs - 1]);
    started(first, second);
    if constexpr (kStores) store_all(p.weights[which].out, runs, first);
    if constexpr (kStores && kOutputs == 2) store_all(p.weights[1].out, runs, second);
  }

  static __forceinline__ void warm(const auto& p, const Run& run) {
    if constexpr (kHasEpilogue) Epilogue::warm(tile_of<kWidth>(p, {run}));
  }

 private:
  template <int kLanes, int kRuns>
  static __forceinline__ Run vector_of(const Run (&runs)[kRuns], int v) {
    constexpr int kLength = kLanes / kRuns;
    const Run& run = runs[v * kWidth / kLength];
    return {run.start + v * kWidth % kLength, run.count - v * kWidth % kLength};
  }

  template <int kLanes, int kRuns>
  static __forceinline__ auto tile_of(const auto& p, const Run (&runs)[kRuns]) {
    using Variant = typename Epilogue::Variant;
    Tile<Variant, kLanes / kWidth, kWidth> tile{p.epilogue};
#pragma unroll
    for (int v = 0; v < kLanes / kWidth; ++v) {
      const Run vector = vector_of<kLanes>(runs, v);
      place(tile, v, Point<Variant>{}, vector.count > 0 ? vector.start : 0, vector.count > 0);
    }
    return tile;
  }

  template <int kRuns, int kLanes>
  static __forceinline__ void store_all(void* out, const Run (&runs)[kRuns],
                                        const Pack<Out, kLanes>& values) {
    using Bytes = Word<kWidth * sizeof(Out)>;
#pragma unroll
    for (int v = 0; v < kLanes / kWidth; ++v) {
      const Run vector = vector_of<kLanes>(runs, v);
      Bytes bytes;
      memcpy(&bytes, reinterpret_cast<const char*>(&values) + v * sizeof(Bytes), sizeof(Bytes));
      if (vector.count > 0)
        *reinterpret_cast<Bytes*>(static_cast<Out*>(out) + vector.start) = bytes;
    }
  }
};

/// Which matrix has this block along n, and which of its own blocks that is. A pair has its blocks
/// in common.
template <int kOutputs>
struct Owner {
  __forceinline__ Owner(const Parameters& p, uint32_t number) : which(0), block(number) {
#pragma unroll
    for (int i = 0; kOutputs == 1 && i + 1 < kMaxMatrices; ++i) {
      const auto end = static_cast<uint32_t>(p.weights[i].end);
      if (number < end) continue;
      which = i + 1;
      block = number - end;
    }
  }

  int which;
  uint32_t block;
};

}  // namespace mlx_like::cuda::projection
