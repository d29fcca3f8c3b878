#include "backend/cuda/jit/grid.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "backend/cuda/kernels/common/parameters.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

constexpr int64_t kMaxBlocks = std::numeric_limits<int32_t>::max();
constexpr int64_t kMaxThreadsZ = 64;
constexpr int64_t kBlockThreads = 256;
constexpr int64_t kElementwiseBlockThreads = 128;
constexpr int64_t kSectorBytes = 32;
/// Up to this many elements of a row for each thread, a second launch costs more than splitting
/// rows saves.
constexpr int64_t kMaxUnsplitShare = 128;
constexpr int64_t kMaxLoneRounds = 4;
constexpr int64_t kMaxNarrowColumns = int64_t{1} << 23;

int64_t power_of_two_from(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

/// Division by a power of two, which a launch cannot afford to do the slow way.
int64_t shift_up(int64_t count, int64_t power_of_two) {
  return (count + power_of_two - 1) >> std::countr_zero(static_cast<uint64_t>(power_of_two));
}

Grid elementwise_grid(const Problem& problem, const Variant& variant) {
  const int64_t threads = shift_up(problem.row_length, int64_t{variant.width} * variant.unroll);
  // One block can raise the signal itself, which is worth a second trip round its loop.
  if (threads <= int64_t{2} * kMaxBlockThreads) {
    const int64_t warps = ceil_div(std::min<int64_t>(threads, kMaxBlockThreads), kWarpSize);
    return {.threads_x = static_cast<uint32_t>(warps * kWarpSize)};
  }
  return {
      .blocks_x = checked_blocks(std::min(ceil_div(threads, kElementwiseBlockThreads), kMaxBlocks)),
      .threads_x = kElementwiseBlockThreads};
}

Grid grid_of_lines(const Problem& problem, const Variant& variant) {
  const int64_t length = problem.extent(problem.profile.rank - 1);
  const int64_t warps = problem.row_length / length *
                        shift_up(length / variant.width, int64_t{kWarpSize} * variant.unroll);
  return {.blocks_x = checked_blocks(shift_up(warps, kElementwiseBlockThreads / kWarpSize)),
          .threads_x = kElementwiseBlockThreads};
}

Grid transposing_grid(const Problem& problem, const Variant& variant) {
  int64_t blocks = 1;
  for (int axis = 0; axis < problem.profile.rank; ++axis) {
    const bool is_side = axis == variant.transpose_axis || axis == problem.profile.rank - 1;
    blocks *= shift_up(problem.extent(axis), is_side ? kTransposeSide * variant.width : 1);
  }
  return {.blocks_x = checked_blocks(blocks), .threads_x = kTransposeSide * kTransposeSide};
}

/// Shares a reduction out. Rows and their lengths count vectors here.
class RowGrid {
 public:
  RowGrid(const Problem& problem, const Variant& variant, const Capacity& capacity)
      : problem_(problem),
        variant_(variant),
        multiprocessors_(capacity.multiprocessors),
        resident_threads_(multiprocessors_ * capacity.threads_per_multiprocessor),
        rows_(shift_up(problem.row_count, variant.rows_per_thread())),
        length_(problem.row_length >>
                std::countr_zero(static_cast<unsigned>(variant.across ? 1 : variant.width))),
        team_(power_of_two_from(ceil_div(length_, int64_t{variant.unroll}))) {
    if (problem.across) {
      spread_across();
    } else {
      spread_along();
    }
    if (team_ == 1) abreast_ = kWarpSize;
    if (variant.can_split_rows(problem.profile) &&
        ((problem.across ? length_ : problem.row_length) > team_ * kMaxUnsplitShare ||
         has_many_narrow_columns() || has_few_long_columns()))
      split();
  }

  Grid grid() const {
    const int64_t span = abreast_ * team_;
    const int64_t spans = shift_up(rows_, abreast_);
    int64_t depth = power_of_two_from(spans);
    if (depth * span > kMaxBlockThreads) depth = shift_up(kBlockThreads, span);
    depth = std::clamp(depth, shift_up(kWarpSize, span), kMaxThreadsZ);
    const int64_t at_once = variant_.pairs_reductions(problem_.profile) ? 2 : 1;
    const int64_t states = span > kWarpSize ? depth * span / kWarpSize * abreast_ * at_once : 0;
    return {.blocks_x = checked_blocks(shift_up(spans, depth)),
            .blocks_y = static_cast<uint32_t>(splits_),
            .threads_x = static_cast<uint32_t>(abreast_),
            .threads_y = static_cast<uint32_t>(team_),
            .threads_z = static_cast<uint32_t>(depth),
            .shared_bytes = static_cast<uint32_t>(states * variant_.rows_per_thread() *
                                                  problem_.profile.state_size)};
  }

 private:
  bool fills_device(int64_t team) const { return rows_ * team >= resident_threads_; }

  /// Splitting lets a warp read whole lines again.
  bool has_many_narrow_columns() const {
    return problem_.across && abreast_ < kWarpSize &&
           problem_.row_count * problem_.row_length > kMaxNarrowColumns;
  }

  /// One block would wait for memory many times in a row, as in a vector's product with an adapter.
  bool has_few_long_columns() const {
    return problem_.across && rows_ <= abreast_ &&
           length_ > team_ * variant_.unroll * kMaxLoneRounds;
  }

  void spread_along() {
    if (variant_.holds_row) {
      if (variant_.has_edges) team_ = std::max(team_, int64_t{2} * variant_.width);
      return;
    }
    // Smaller teams exchange less. A row that is swept again keeps its large team, so that few
    // enough rows are under way to stay in the caches.
    const bool is_revisited = problem_.profile.sweep_count > 1;
    if (!is_revisited && team_ > kWarpSize && fills_device(team_ / 4)) {
      team_ = std::max<int64_t>(team_ / 4, kWarpSize);
    }
    const bool stays_small = !is_revisited && fills_device(kBlockThreads);
    team_ = std::min<int64_t>(team_, stays_small ? kBlockThreads : kMaxBlockThreads);
  }

  void spread_across() {
    // Fewer rows abreast give more blocks, down to the sector in which memory is read.
    const int64_t vector_bytes = int64_t{variant_.width} * problem_.main_size;
    abreast_ = std::min<int64_t>(kWarpSize, power_of_two_from(rows_));
    while (abreast_ * vector_bytes > kSectorBytes && 3 * rows_ < 2 * multiprocessors_ * abreast_) {
      abreast_ /= 2;
    }
    team_ = std::min(team_, shift_up(kMaxBlockThreads, abreast_));
    while (team_ > 1 && fills_device(team_ / 2)) team_ /= 2;
  }

  void split() {
    if (fills_device(2 * team_)) return;
    if (problem_.across) {
      abreast_ = std::min<int64_t>(kWarpSize, power_of_two_from(rows_));
      team_ = kMaxBlockThreads / abreast_;
    }
    // Several rows to a thread take enough registers to halve the blocks that fit.
    const int64_t resident_blocks =
        resident_threads_ / kMaxBlockThreads / (variant_.across ? 2 : 1);
    splits_ = std::clamp<int64_t>(resident_blocks / ceil_div(rows_, abreast_), 1,
                                  ceil_div(length_, 2 * team_ * variant_.unroll));
  }

  const Problem& problem_;
  const Variant& variant_;
  const int64_t multiprocessors_;
  const int64_t resident_threads_;
  const int64_t rows_;
  const int64_t length_;
  int64_t team_;
  int64_t abreast_ = 1;
  int64_t splits_ = 1;
};

}  // namespace

uint32_t checked_blocks(int64_t blocks) {
  if (blocks > kMaxBlocks) {
    fail<DeviceError>("cuda", "A kernel needs ", blocks, " blocks, but a launch has at most ",
                      kMaxBlocks, ". Split the array.");
  }
  return static_cast<uint32_t>(blocks);
}

Grid choose_grid(const Problem& problem, const Variant& variant, const Capacity& capacity) {
  if (variant.transpose_axis >= 0) return transposing_grid(problem, variant);
  if (variant.sweeps_lines(problem.profile)) return grid_of_lines(problem, variant);
  if (!problem.profile.reduces()) return elementwise_grid(problem, variant);
  return RowGrid(problem, variant, capacity).grid();
}

size_t partial_bytes(const Problem& problem, const Grid& grid) {
  if (grid.blocks_y == 1) return 0;
  const Profile& profile = problem.profile;
  return problem.row_count * grid.blocks_y * profile.reduction_count * profile.state_size;
}

}  // namespace mlx_like::cuda
