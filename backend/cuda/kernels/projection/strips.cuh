// A few rows of halves times weights that lie along k, at the speed of memory.
//
// A strip is 16 lines of weights, which are the tensor cores' 16-row operand: 16 columns of one
// matrix, or the same 8 of a pair. A sum may take its terms in any order, so each lane loads a run
// of consecutive weights and the same run of x. A team's warps take the units of its strips in
// turn, each through a ring of its own. A block is one team, or one for each of the products that
// its epilogue reduces.
//
// The rings fill before the kernel waits for its inputs. A block leaves half of its multiprocessor
// to the next kernel, which it lets start near its end. So that one's rings fill while this one
// ends and that one makes its x, when memory would otherwise be idle.
#pragma once

#include "backend/cuda/kernels/projection/neighbours.cuh"
#include "backend/cuda/kernels/projection/strip_ring.cuh"
#include "backend/cuda/kernels/projection/strip_sums.cuh"

namespace mlx_like::cuda::projection {

/// The warps' rings of units, then x if it is kept here, and then the warps' sums.
extern __shared__ uint4 strip_memory[];

/// A block's columns. A matrix's blocks go to its groups of products in turn, and a group's blocks
/// share its columns evenly.
template <int kOutputs>
struct ColumnShare {
  __forceinline__ ColumnShare(const Parameters& p, uint32_t groups) {
    const Owner<kOutputs> owner(p, blockIdx.x);
    which = owner.which;
    const uint32_t blocks = static_cast<uint32_t>(p.weights[which].end) + owner.block - blockIdx.x;
    group = owner.block % groups;
    const uint32_t part = owner.block / groups;
    const uint32_t parts = (blocks - group + groups - 1) / groups;
    const auto n = static_cast<uint32_t>(p.weights[which].n);
    first = n / parts * part + min(part, n % parts);
    count = n / parts + (part < n % parts ? 1 : 0);
  }

  int which;
  uint32_t group, first, count;
};

template <class F, class Sums, class Prologue, class Ending, StripShape kShape, bool kIsGathered>
class Strips {
 public:
  /// Comes before the wait, for which it sees itself.
  __forceinline__ Strips(const auto& p, Order order)
      : p_(p),
        order_(order),
        columns_(p, kIsGathered ? static_cast<uint32_t>(p.batch) / kShape.teams : 1),
        warp_(uniform_warp()),
        strips_((columns_.count + kColumns - 1) / kColumns),
        units_((chunks() + kUnitChunks - 1) / kUnitChunks),
        left_((strips_ * units_ + kWarps - 1 - warp_ % kWarps) / kWarps),
        place_(place_of(warp_ % kWarps)),
        stride_(place_of(kWarps)),
        ring_(ring_of(warp_), static_cast<uint32_t>(matrix(0).n_stride) / kCount) {
    if constexpr (!kIsGathered || kGuesses) {
      if (p.is_settled == 0) await_earlier(order);
      fill_ring(kGuesses ? selection() : 0);
    }
  }

  __forceinline__ void run(const auto& p, const auto& prologue) {
    const auto [x, partial] = start_inputs();
    // Loads arrive in order, so all that is needed soon goes ahead of any more weights.
    const uint32_t chosen = kIsGathered ? selection() : 0;
    const auto first_ending = start_ending(p, threadIdx.x);
    prologue(InCopy{after_rings(), p.x});
    if constexpr (kIsGathered && !kGuesses) {
      fill_ring(chosen);
      wait_for_copies<kShape.depth>();
    } else if constexpr (kGuesses || (kShape.copies_x && !kHasPrologue)) {
      wait_for_copies();
      if (chosen != chosen_) fill_ring(chosen);
    }
    if constexpr (kKeepsInputs) __syncthreads();
    sums_.template start<kKeepsInputs>({x, rows(), chunks()}, partial + team() * team_sums());
    multiply_all();
    __syncthreads();

    const uint32_t places = rows() * columns_.count * kMembers;
    if (warp_ * kWarpSize < places) write(p, threadIdx.x, partial, first_ending);
#pragma unroll 1
    for (uint32_t first = warp_ * kWarpSize + kThreads; first < places; first += kThreads)
      write(p, first + warp::lane(), partial, start_ending(p, first + warp::lane()));
  }

 private:
  static constexpr int kCount = Sums::kCount;
  static constexpr int kOutputs = Ending::kOutputs;
  static constexpr int kMembers = Ending::kMembers;
  static constexpr int kColumns = kStripLines / kOutputs;
  static constexpr uint32_t kUnitChunks = 4 * kShape.steps;
  static constexpr uint32_t kWarps = kShape.warps;
  static constexpr uint32_t kThreads = kShape.threads();
  static constexpr bool kHasPrologue = !kSame<Prologue, Nothing>;
  static constexpr bool kKeepsInputs = kHasPrologue || kShape.copies_x;
  /// Products that are reduced end a block of experts, which were chosen for the kernel before. So
  /// it pays to read the selector early, and to check it after the wait.
  static constexpr bool kGuesses = kMembers > 1;
  /// The next kernel starts when a warp has so many units left. It must find every block still
  /// there, and those of dense weights end far apart.
  static constexpr uint32_t kLead = F::kIsDense ? ~0U : kShape.depth + 2;

  using OwnRing = Ring<F, kShape, kOutputs>;

  /// Where the team's x is, and the block's sums go.
  struct Rooms {
    const Words<4>* x;
    float* partial;
  };

  struct Place {
    uint32_t strip, unit;
  };

  /// An element of an output. Past the block's last, that is repeated.
  struct Spot {
    uint32_t team, row, column;
    bool exists;
  };

  const Matrix& matrix(int output) const { return p_.weights[columns_.which + output]; }
  uint32_t rows() const { return kMembers > 1 ? 1 : Sums::rows_of(p_); }
  uint32_t chunks() const { return static_cast<uint32_t>(p_.k) / kCount; }
  uint32_t team() const { return kShape.teams > 1 ? warp_ / kWarps : 0; }
  uint32_t product(uint32_t team) const { return columns_.group * kShape.teams + team; }
  /// How many warps have a part in a strip.
  uint32_t slots() const { return min(units_, kWarps); }
  uint32_t team_sums() const { return strips_ * slots() * rows() * kStripLines; }
  Place place_of(uint32_t number) const { return {number / units_, number % units_}; }
  uint32_t chunks_in(Place place) const {
    return kShape.is_ragged ? min(chunks() - kUnitChunks * place.unit, kUnitChunks) : kUnitChunks;
  }

  __forceinline__ Place after(Place place) const {
    if constexpr (kShape.keeps_unit) return {place.strip + stride_.strip, place.unit};
    const Place next{place.strip + stride_.strip, place.unit + stride_.unit};
    return next.unit < units_ ? next : Place{next.strip + 1, next.unit - units_};
  }

  /// Some matrix, even before the selector is complete.
  __forceinline__ uint32_t selection() const {
    return min(static_cast<uint32_t>(__ldcg(p_.selector + product(team()))),
               static_cast<uint32_t>(p_.matrices) - 1);
  }

  static char* ring_of(uint32_t warp) {
    return reinterpret_cast<char*>(strip_memory) + warp * OwnRing::kBytes;
  }
  static Words<4>* after_rings() {
    return reinterpret_cast<Words<4>*>(ring_of(kShape.teams * kWarps));
  }

  /// Starts to copy x, if that is to be done.
  __forceinline__ Rooms start_inputs() const {
    const uint32_t vectors = rows() * chunks() * (kCount / 8);
    const uint32_t repeats = p_.repeats;
    const uint32_t input = kIsGathered ? product(team()) / repeats : 0;
    const auto after = [&](uint32_t inputs) {
      return reinterpret_cast<float*>(after_rings() + inputs * vectors);
    };
    if constexpr (kHasPrologue) {
      return {after_rings() + input * vectors,
              after(kIsGathered ? static_cast<uint32_t>(p_.batch) / repeats : 1)};
    }
    const Words<4>* const original = static_cast<const Words<4>*>(p_.x) + uint64_t{input} * vectors;
    if constexpr (!kShape.copies_x) return {original, after(0)};
    Words<4>* const copy = after_rings() + team() * vectors;
#pragma unroll 2
    for (uint32_t i = threadIdx.x % (kWarps * kWarpSize); i < vectors; i += kWarps * kWarpSize)
      copy_async<16>(copy + i, original + i);
    commit_copies();
    return {copy, after(kShape.teams)};
  }

  __forceinline__ void fill_ring(uint32_t chosen) {
    chosen_ = chosen;
#pragma unroll
    for (int output = 0; output < kOutputs; ++output) {
      const Matrix& w = matrix(output);
      ring_.aim(output, w, chosen * w.matrix_stride + columns_.first * w.n_stride);
    }
    ahead_ = place_;
#pragma unroll 1
    for (uint32_t stage = 0; stage < kShape.depth; ++stage) fill(stage, stage < left_);
    if (left_ <= kLead) let_next_start(order_);
  }

  /// Sends for the warp's next unit, if it has one.
  __forceinline__ void fill(uint32_t stage, bool has_one) {
    if (has_one) {
      const uint32_t column = ahead_.strip * kColumns;
      ring_.fill(stage, column, ahead_.unit * kUnitChunks, columns_.count - column,
                 chunks_in(ahead_));
      ahead_ = after(ahead_);
    }
    commit_copies();
  }

  __forceinline__ void multiply_all() {
    if constexpr (kShape.keeps_unit) sums_.take_inputs(place_.unit, chunks_in(place_));
#pragma unroll 1
    for (uint32_t stage = 0; left_ > 0; stage = stage + 1 < kShape.depth ? stage + 1 : 0) {
      if constexpr (!kShape.keeps_unit) sums_.take_inputs(place_.unit, chunks_in(place_));
      wait_for_copies<kShape.depth - 1>();
      __syncwarp();
      typename Sums::Half unit[2];
#pragma unroll
      for (int half = 0; half < 2; ++half)
        unit[half].take(ring_.line(stage, half), chunks_in(place_));
      __syncwarp();
      fill(stage, left_ > kShape.depth);
      if (--left_ == kLead) let_next_start(order_);
      sums_.add(unit);
      const Place next = after(place_);
      if (kShape.keeps_unit || next.strip != place_.strip)
        sums_.hand_in(place_.strip * slots() + place_.unit % kWarps);
      place_ = next;
    }
  }

  __forceinline__ Spot spot_of(uint32_t place) const {
    const uint32_t member = place % kMembers;
    const uint32_t element = min(place / kMembers, rows() * columns_.count - 1);
    const uint32_t row = rows() == 1 ? 0 : element / columns_.count;
    return {member < kShape.teams ? member : 0, row, element - row * columns_.count,
            member < kShape.teams && element == place / kMembers};
  }

  __forceinline__ Run run_at(Spot spot) const {
    const int64_t row = int64_t{product(spot.team)} * rows() + spot.row;
    return {row * matrix(0).n + columns_.first + spot.column, spot.exists ? 1 : 0};
  }

  __forceinline__ auto start_ending(const auto& p, uint32_t place) const {
    const Spot spot = spot_of(place);
    if constexpr (kMembers > 1) {
      return Ending::start_row(p, columns_.group * matrix(0).n + columns_.first + spot.column,
                               spot.exists);
    } else {
      return Ending::template start<1>(p, {run_at(spot)});
    }
  }

  /// Adds the warps' sums, in the order of k.
  __forceinline__ void write(const auto& p, uint32_t place, const float* partial,
                             const auto& started) const {
    const Spot spot = spot_of(place);
    const uint32_t between_slots = rows() * kStripLines;
    const float* const terms = partial + spot.team * team_sums() +
                               spot.column / kColumns * slots() * between_slots +
                               spot.row * kStripLines + spot.column % kColumns;
    Pack<float, 1> totals[kOutputs] = {};
#pragma unroll
    for (uint32_t i = 0; i < kWarps * kOutputs; ++i) {
      const uint32_t slot = i / kOutputs;
      totals[i % kOutputs].lanes[0] +=
          slot < slots() ? terms[slot * between_slots + i % kOutputs * 8] : 0;
    }
    Ending::finish(p, columns_.which, {run_at(spot)}, totals, started);
  }

  const Parameters& p_;
  const Order order_;
  const ColumnShare<kOutputs> columns_;
  const uint32_t warp_, strips_;
  /// In a strip.
  const uint32_t units_;
  /// The units that the warp has yet to multiply, the next of them, and the next to be loaded.
  uint32_t left_;
  Place place_, ahead_;
  /// From one of a warp's units to its next.
  const Place stride_;
  uint32_t chosen_ = 0;
  OwnRing ring_;
  Sums sums_;
};

}  // namespace mlx_like::cuda::projection
