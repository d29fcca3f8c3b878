#include "backend/cuda/routines/projection/strip_shapes.h"

#include <algorithm>
#include <span>

#include "mlx_like/base/integers.h"

namespace mlx_like::cuda::projection {
namespace {

constexpr int kWarps = 8;
constexpr int kMaxTeams = 16;
constexpr int kMaxDepth = 4;
/// What x leaves for the rings, and they for the warps' sums.
constexpr int64_t kLeastRingBytes = 44 << 10;
constexpr int64_t kLeastSumBytes = 4 << 10;
/// Beyond this, x is copied only for CodeSums, which need that.
constexpr int64_t kSmallInputBytes = 32 << 10;

class StripChooser {
 public:
  StripChooser(const Job& job, const Machine& machine)
      : job_(job),
        p_(job.first()),
        machine_(machine),
        chunk_(lane_chunk(job.bits(), p_.options.format.group_size)) {}

  std::optional<Choice> choice() const {
    Choice choice{.kind = kind(), .parameters = job_.parameters(kStripLines)};
    const StripShape& shape = choice.kind.strips;
    const int64_t fixed_bytes = shape.depth * stage_bytes(shape) + kept_input_bytes(shape);
    const int64_t strip_bytes = shape.teams * std::min<int64_t>(units(shape), shape.warps) * p_.m *
                                kStripLines * int64_t{sizeof(float)};
    const int64_t most_strips = (room() - fixed_bytes) / strip_bytes;
    if (shape.teams > kMaxTeams || most_strips < 1) return {};

    const int64_t groups = p_.batch / shape.teams;
    const int64_t columns = kStripLines / job_.outputs();
    const int64_t width = deal_blocks(blocks_wanted(groups, most_strips), groups,
                                      most_strips * columns, choice.parameters);
    const auto blocks = static_cast<int64_t>(choice.parameters.weights[kMaxMatrices - 1].end);
    choice.grid = {
        .blocks_x = checked_blocks(blocks),
        .threads_x = static_cast<uint32_t>(shape.threads()),
        .shared_bytes = static_cast<uint32_t>(fixed_bytes + ceil_div(width, columns) * strip_bytes),
        .is_spread = blocks == machine_.multiprocessors && choice.kind.resident == 2};
    return choice;
  }

 private:
  /// Whether kernels overlap, and half a multiprocessor has room for deep rings.
  bool has_halves() const {
    return machine_.card.compute_capability >= 90 &&
           machine_.card.shared_bytes_per_multiprocessor > 4 * kLeastRingBytes;
  }

  /// A block's dynamic shared memory. Beside it are a prologue's, and what the card keeps.
  int64_t room() const {
    const Card& card = machine_.card;
    return has_halves() ? card.shared_bytes_per_multiprocessor / 2 - 3072
                        : card.shared_bytes_per_block - 4096;
  }

  int64_t unit_weights(const StripShape& shape) const { return int64_t{4} * shape.steps * chunk_; }
  int64_t units(const StripShape& shape) const { return ceil_div(p_.k, unit_weights(shape)); }
  int64_t input_bytes(int64_t products) const { return 2 * products * p_.m * p_.k; }

  int64_t kept_input_bytes(const StripShape& shape) const {
    return std::max(shape.copies_x ? input_bytes(shape.teams) : 0,
                    job_.has_prologue ? input_bytes(p_.batch / p_.repeats) : 0);
  }

  /// Of all the block's rings.
  int64_t stage_bytes(const StripShape& shape) const {
    const auto weights = static_cast<int>(unit_weights(shape));
    // Only the scales that come with biases are halves.
    const int arrays = job_.arrays() - 1;
    const int scale_bytes = arrays == 0 ? 0 : weights / p_.options.format.group_size * arrays;
    const UnitLayout unit{weights * job_.bits() / 8, arrays, scale_bytes, shape.is_ragged};
    return int64_t{shape.teams} * shape.warps * unit.bytes();
  }

  /// Of a unit of CodeSums, or zero if those do not suit the job.
  int code_steps(int teams) const {
    if (job_.bits() >= 8 || p_.m > 2 ||
        input_bytes(teams) > room() - kLeastRingBytes - kLeastSumBytes) {
      return 0;
    }
    // Segments of two chunks make units twice as long.
    const bool has_long_groups = p_.options.format.group_size >= 2 * chunk_;
    if (p_.m == 2) return has_long_groups ? 2 : 1;
    if (has_long_groups && job_.bits() <= 4 && p_.k % (int64_t{16} * chunk_) == 0) return 4;
    return p_.k % (int64_t{2} * chunk_) == 0 ? 2 : 0;
  }

  Kind kind() const {
    const int teams = std::max(static_cast<int>(job_.reduced_products), 1);
    const int steps = code_steps(teams);
    StripShape shape{.teams = teams,
                     .warps = std::max(kWarps / teams, 1),
                     .steps = steps > 0          ? steps
                              : job_.bits() >= 8 ? 4
                                                 : 2,
                     .grain = p_.k * job_.bits() % 128 == 0 ? 16 : 4,
                     .copies_x = steps > 0 || input_bytes(teams) <= kSmallInputBytes};
    shape.is_ragged = p_.k % unit_weights(shape) != 0;
    shape.keeps_unit = shape.warps % units(shape) == 0;
    const int64_t ring_bytes = room() - kept_input_bytes(shape) - kLeastSumBytes;
    shape.depth =
        static_cast<int>(std::clamp<int64_t>(ring_bytes / stage_bytes(shape), 1, kMaxDepth));
    return {.family = Family::strips,
            .resident = has_halves() && teams <= kWarps ? 2 : 1,
            .strips = shape,
            .code_rows = steps > 0 ? static_cast<int>(p_.m) : 0};
  }

  /// One for each multiprocessor if that will do, unless there is too little to share out.
  int64_t blocks_wanted(int64_t groups, int64_t most_strips) const {
    const int64_t multiprocessors = machine_.multiprocessors;
    const int64_t strips = job_.blocks_of(kStripLines) * groups;
    const int64_t fewest = job_.blocks_of(most_strips * kStripLines) * groups;
    if (4 * strips < multiprocessors) return strips;
    if (fewest <= multiprocessors) return multiprocessors;
    // Some multiprocessors get more of the memory's rate, which a second wave evens out.
    return round_up(fewest, multiprocessors * (has_halves() ? 4 : 1));
  }

  /// Gives each matrix its share of the blocks, of which none has more than `widest` columns.
  /// Returns the most that one has.
  int64_t deal_blocks(int64_t blocks, int64_t groups, int64_t widest,
                      Parameters& parameters) const {
    const std::span<const Problem> matrices(job_.products.begin(),
                                            job_.products.size() / job_.outputs());
    const auto blocks_for = [&](int64_t width) {
      int64_t count = 0;
      for (const Problem& p : matrices) count += ceil_div(p.n, width) * groups;
      return count;
    };
    int64_t width = widest;
    for (int64_t too_narrow = 0; width - too_narrow > 1;) {
      const int64_t middle = (too_narrow + width) / 2;
      (blocks_for(middle) > blocks ? too_narrow : width) = middle;
    }
    int64_t spare = blocks - blocks_for(width);
    uint64_t end = 0;
    for (size_t i = 0; i < kMaxMatrices; ++i) {
      if (i < matrices.size()) {
        const int64_t needed = ceil_div(matrices[i].n, width) * groups;
        const int64_t extra = std::min(spare, matrices[i].n * groups - needed);
        spare -= extra;
        end += needed + extra;
      }
      parameters.weights[i].end = end;
    }
    return width;
  }

  const Job& job_;
  const Problem& p_;
  const Machine& machine_;
  /// The weights of a lane's step.
  const int chunk_;
};

}  // namespace

std::optional<Choice> choose_strips(const Job& job, const Machine& machine) {
  return StripChooser(job, machine).choice();
}

}  // namespace mlx_like::cuda::projection
