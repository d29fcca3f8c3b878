// A few rows of halves times weights that lie along k, at the speed of memory.
//
// A strip is 16 lines of weights, which are the tensor cores' 16-row operand: 16 columns of one
// matrix, or the same 8 of a pair. A sum may take its terms in any order, so each lane loads a run
// of consecutive weights and the same run of x. What a warp has in flight is a unit, and a block's
// warps take the units of its strips in turn. The first units are on their way before the kernel
// waits for its inputs.
//
// blockIdx: the run of strips, the product.
#pragma once

#include "backend/cuda/kernels/projection/neighbours.cuh"
#include "backend/cuda/kernels/projection/strip_sums.cuh"

namespace mlx_like::cuda::projection {

/// First x, if a prologue makes it, then x as the Sums want it, and then the warps' sums.
extern __shared__ uint4 strip_memory[];

/// A unit has kSteps steps. If kIsRagged, k ends within one.
template <class F, class Sums, class Prologue, class Ending, int kWarps, int kSteps,
          bool kIsGathered, bool kIsRagged>
class Strips {
 public:
  /// Comes before the wait, for which it sees itself.
  __forceinline__ Strips(const auto& p, Order order)
      : p_(p),
        owner_(p, blockIdx.x),
        warp_(uniform_warp()),
        first_column_(int64_t{owner_.block} * p.strips_per_block * kColumns),
        columns_(min(matrix(0).n - first_column_, int64_t{p.strips_per_block} * kColumns)),
        strips_((columns_ + kColumns - 1) / kColumns),
        units_((chunks() + kUnitChunks - 1) / kUnitChunks),
        place_(place_of(warp_)),
        stride_(place_of(kWarps)) {
    Prologue::warm(p.prologue);
    if (kIsGathered || p.is_settled == 0) await_earlier(order);
    find_lines(kIsGathered ? p.selector[blockIdx.y] : 0);
    load(place_);
  }

  __forceinline__ void run(const auto& p) {
    constexpr bool kHasPrologue = !kSame<Prologue, Nothing>;
    Inputs x{static_cast<const Words<4>*>(p.x), rows(), chunks(), units_ * kUnitChunks};
    char* room = reinterpret_cast<char*>(strip_memory);
    const uint32_t repeats = p.repeats;
    const uint32_t product_vectors = rows() * chunks() * (kCount / 8);
    if (threadIdx.x < columns_) Ending::warm(p, run_at(0, threadIdx.x));
    if constexpr (kHasPrologue) {
      Prologue::run(p.prologue, InCopy{room, p.x});
      __syncthreads();
      x.vectors = reinterpret_cast<const Words<4>*>(room);
      room += (kIsGathered ? static_cast<uint32_t>(p.batch) / repeats : 1) * product_vectors * 16;
    }
    if constexpr (kIsGathered) x.vectors += uint64_t{blockIdx.y / repeats} * product_vectors;
    auto* const partial = reinterpret_cast<float*>(room + Sums::staged_bytes(x));
    sums_.template start<kWarps, kHasPrologue>(x, room, partial);
    multiply_all();
    __syncthreads();
    write(p, partial);
  }

 private:
  static constexpr int kCount = Sums::kCount;
  static constexpr int kOutputs = Ending::kOutputs;
  static constexpr int kColumns = kStripLines / kOutputs;
  static constexpr int kUnitChunks = 4 * kSteps;

  struct Place {
    uint32_t strip, unit;
  };

  /// A lane's part of one, by step and line.
  struct Unit {
    typename Sums::Chunk chunks[kSteps][2];
  };

  const Matrix& matrix(int output) const { return p_.weights[owner_.which + output]; }
  uint32_t rows() const { return p_.m; }
  uint32_t chunks() const { return static_cast<uint32_t>(p_.k) / kCount; }
  uint32_t pitch() const { return static_cast<uint32_t>(matrix(0).n_stride) / kCount; }
  /// How many warps have a part in a strip.
  uint32_t slots() const { return min(units_, uint32_t{kWarps}); }
  Place place_of(uint32_t number) const { return {number / units_, number % units_}; }

  Run run_at(uint32_t row, uint32_t column) const {
    return {(int64_t{blockIdx.y} * rows() + row) * matrix(0).n + first_column_ + column, 1};
  }

  __forceinline__ Place after(Place place) const {
    const Place next{place.strip + stride_.strip, place.unit + stride_.unit};
    return next.unit < units_ ? next : Place{next.strip + 1, next.unit - units_};
  }

  __forceinline__ void find_lines(int64_t number) {
#pragma unroll
    for (int output = 0; output < kOutputs; ++output) {
      const Matrix& w = matrix(output);
      lines_[output] = {
          w, static_cast<uint64_t>(number * w.matrix_stride + first_column_ * w.n_stride)};
      lines_[output].keep_pointers();
    }
  }

  /// Starts to load the unit, if there is such a unit.
  __forceinline__ void load(Place place) {
    if (place.strip >= strips_) return;
    const uint32_t chunk = kUnitChunks * place.unit + warp::in_quad();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // A column past the end repeats the last one, and its sums are dropped.
      const uint32_t column = place.strip * kColumns + 8 * half % kColumns + warp::quad();
      const uint32_t number = min(column, columns_ - 1) * pitch() + chunk;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        auto& to = loading_.chunks[step][half];
        if constexpr (kIsRagged) Sums::clear(to);
        if (!kIsRagged || chunk + 4 * step < chunks())
          to.load(lines_[half % kOutputs], number, 4 * step);
      }
    }
  }

  __forceinline__ void multiply_all() {
#pragma unroll 1
    while (place_.strip < strips_) {
      // A warp can wait only for all its loads, so it does that before it starts the next ones.
      const Unit unit = loading_;
      const Place next = after(place_);
      load(next);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const uint32_t chunk = kUnitChunks * place_.unit + 4 * step + warp::in_quad();
        sums_.add(unit.chunks[step], kSteps * place_.unit, step, !kIsRagged || chunk < chunks());
      }
      if (next.strip != place_.strip) sums_.hand_in(place_.strip * slots() + place_.unit % kWarps);
      place_ = next;
    }
  }

  /// Adds the warps' sums, in the order of k.
  __forceinline__ void write(const auto& p, const float* partial) const {
    const uint32_t between_slots = rows() * kStripLines;
#pragma unroll 1
    for (uint32_t place = threadIdx.x; place < rows() * columns_; place += kWarps * kWarpSize) {
      const uint32_t row = place < columns_ ? 0 : place / columns_;
      const uint32_t column = place - row * columns_;
      const float* terms = partial + column / kColumns * slots() * between_slots +
                           row * kStripLines + column % kColumns;
      Pack<float, 1> totals[kOutputs] = {};
#pragma unroll 4
      for (uint32_t slot = 0; slot < slots(); ++slot, terms += between_slots) {
#pragma unroll
        for (int output = 0; output < kOutputs; ++output)
          totals[output].lanes[0] += terms[8 * output];
      }
      Ending::write(p, owner_.which, {run_at(row, column)}, totals);
    }
  }

  const Parameters& p_;
  const Owner<kOutputs> owner_;
  const uint32_t warp_;
  const int64_t first_column_;
  const uint32_t columns_, strips_;
  /// In a strip.
  const uint32_t units_;
  Place place_;
  /// From one of a warp's units to its next.
  const Place stride_;
  typename F::Line lines_[kOutputs];
  Unit loading_ = {};
  Sums sums_;
};

}  // namespace mlx_like::cuda::projection
