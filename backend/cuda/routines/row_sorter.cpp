#include "backend/cuda/routines/row_sorter.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

/// The comparisons that a multiprocessor makes while a sorting network goes through its stages.
constexpr int64_t kCountedComparisons = 1 << 11;
/// One block sorts a row of this length in the time that a merge takes.
constexpr int64_t kMaxUnmergedRow = 2048;
/// A tally has few blocks for each row, and each of them goes through all its keys.
constexpr int64_t kMinTalliedRows = 8;
constexpr int64_t kMinTalliedRow = 2 * kTalliedKeys;

static_assert(RowSorter::kMaxMerged <= kMaxMergedTiles * max_radix_items(8) * kRadixThreads);

/// How rows are cut for a merge, and what lies where in the scratch.
struct MergeLayout : ScratchLayout {
  MergeLayout(Rows rows, int element_size) {
    const auto least = static_cast<uint32_t>(ceil_div(rows.length, kMaxMergedTiles));
    tile = std::max(kRadixThreads, static_cast<int32_t>(std::bit_ceil(least)));
    tiles_per_row = static_cast<int32_t>(ceil_div(rows.length, tile));
    keys = take(rows.count * tiles_per_row * tile * element_size);
    positions = take(rows.count * tiles_per_row * tile * sizeof(uint32_t));
  }

  int32_t tile, tiles_per_row;
  size_t keys, positions;
};

}  // namespace

RowSorter::RowSorter(const Target& target, Dtype dtype, SortResults results)
    : target_{target.gpu, target.multiprocessors},
      dtype_(dtype),
      size_(static_cast<int>(size_of(dtype))),
      results_(results) {}

void RowSorter::warm(Rows rows) {
  const auto find = [this](std::shared_ptr<Kernel>& kernel, SortKernel which) {
    if (!kernel) kernel = Kernel::find(target_.gpu, sort_source(which, dtype_, results_.positions));
  };
  switch (method_for(rows)) {
    case Method::counting:
      return find(counting_, SortKernel::counting);
    case Method::network:
      return find(network_, SortKernel::network);
    case Method::in_block:
      return find(in_block_, SortKernel::in_block);
    case Method::merging:
      find(tiles_, SortKernel::tiles);
      return find(merge_, SortKernel::merge);
    // Both, so that a batch may change its size.
    case Method::passes:
    case Method::tally:
      if (!passes_) passes_.emplace(target_, dtype_, results_);
      if (may_tally(rows.length)) find(tally_, SortKernel::tally);
  }
}

size_t RowSorter::scratch_bytes(Rows rows) {
  const Method method = method_for(rows);
  if (method == Method::merging) return MergeLayout(rows, size_).bytes;
  if (method != Method::passes) return 0;
  warm(rows);
  return passes_->scratch_bytes(rows, size_);
}

void RowSorter::launch(const Launch& launch, const RowSortParameters& all) {
  const Rows rows{all.rows, all.length};
  warm(rows);
  watch_size(rows);
  switch (method_for(rows)) {
    case Method::counting: {
      constexpr int kPerBlock = kShortRowThreads / kWarpSize * kCountedPerWarp;
      const Grid grid{.blocks_x = checked_blocks(ceil_div(rows.length, kPerBlock)),
                      .blocks_y = checked_blocks(rows.count),
                      .threads_x = kShortRowThreads};
      return counting_->launch_with(launch, grid, all);
    }
    case Method::network:
      return network_->launch_with(launch, network_grid(rows, dtype_), all);
    case Method::in_block:
      return in_block_->launch_with(
          launch, radix_grid(checked_blocks(rows.count), dtype_, results_.positions), all);
    case Method::merging:
      return sort_by_merging(launch, all);
    case Method::passes:
      return passes_->launch(launch, all, size_);
    case Method::tally:
      return tally_->launch_with(launch,
                                 {.blocks_x = checked_blocks(rows.count * kTallyBlocks),
                                  .threads_x = kTallyThreads,
                                  .shared_bytes = kTalliedKeys * sizeof(uint32_t)},
                                 all);
  }
}

void RowSorter::speculate(std::initializer_list<SortKernel> kernels) {
  for (const SortKernel which : kernels)
    Kernel::speculate(target_.gpu, sort_source(which, dtype_, results_.positions));
}

void RowSorter::speculate_on_lengths(Rows rows) {
  using enum SortKernel;
  if (rows.length <= kMaxMerged) speculate({counting, network, in_block, tiles, merge});
}

void RowSorter::watch_size(Rows rows) {
  if (lengths_.sees_first_change(rows.length)) speculate_on_lengths(rows);
  if (counts_.sees_first_change(rows.count) && rows.length <= kMaxShortRow)
    speculate({SortKernel::counting, SortKernel::network});
}

RowSorter::Method RowSorter::method_for(Rows rows) const {
  if (rows.length <= kMaxShortRow) {
    const int64_t lanes = round_up(rows.length, kWarpSize);
    const bool is_small =
        rows.count <= kCountedComparisons * target_.multiprocessors / (lanes * lanes);
    return is_small ? Method::counting : Method::network;
  }
  if (rows.length > kMaxUnmergedRow && rows.total() <= kMaxMerged) return Method::merging;
  if (rows.count >= kMinTalliedRows && may_tally(rows.length)) return Method::tally;
  return rows.length <= max_radix_items(size_) * kRadixThreads ? Method::in_block : Method::passes;
}

bool RowSorter::may_tally(int64_t length) const {
  return size_ == 2 && !results_.positions && length >= kMinTalliedRow &&
         length <= std::numeric_limits<int32_t>::max();
}

void RowSorter::sort_by_merging(const Launch& launch, const RowSortParameters& all) {
  const MergeLayout layout({all.rows, all.length}, size_);
  std::byte* const scratch = launch.arguments.scratch;
  const MergeParameters p{all, scratch + layout.keys,
                          reinterpret_cast<uint32_t*>(scratch + layout.positions), layout.tile,
                          layout.tiles_per_row};
  Grid tiles = radix_grid(layout.tiles_per_row, dtype_, /*with_positions=*/true);
  tiles.blocks_y = checked_blocks(all.rows);
  tiles_->launch_with(launch, tiles, p);
  merge_->launch_with(launch,
                      {.blocks_x = checked_blocks(ceil_div(all.length, kWarpSize)),
                       .blocks_y = tiles.blocks_y,
                       .threads_x = kWarpSize,
                       .threads_y = tiles.blocks_x},
                      p);
}

}  // namespace mlx_like::cuda
