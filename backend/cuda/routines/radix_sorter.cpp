#include "backend/cuda/routines/radix_sorter.h"

#include <algorithm>

#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {

/// How the rows are cut into tiles, and what lies where in the scratch.
struct RadixSorter::Layout : ScratchLayout {
  int32_t items;
  uint32_t tiles_per_row, tiles;
  int64_t cleared_words;
  size_t tickets, histograms, links;
  /// Passes write to the spares and to the results by turns. Where the values are no result, they
  /// need a second array.
  size_t spare_values, spare_positions, other_values;
};

RadixSorter::RadixSorter(const Target& target, Dtype dtype, SortResults results)
    : multiprocessors_(target.multiprocessors),
      dtype_(dtype),
      results_(results),
      clearing_(target.gpu),
      histogram_(Kernel::find(target.gpu, sort_source(SortKernel::histogram, dtype))),
      pass_(Kernel::find(target.gpu, sort_source(SortKernel::pass, dtype, results.positions))) {}

size_t RadixSorter::scratch_bytes(Rows rows, int passes) const {
  return layout_of(rows, passes).bytes;
}

void RadixSorter::launch(const Launch& launch, const RowSortParameters& all, int passes,
                         const uint32_t* cargo) {
  const Layout layout = layout_of({all.rows, all.length}, passes);
  const auto at = [&](size_t offset) -> void* { return launch.arguments.scratch + offset; };
  const auto words_at = [&](size_t offset) { return static_cast<uint64_t*>(at(offset)); };
  clearing_.launch(launch, layout.cleared_words);
  count_digits(launch, all, passes, words_at(layout.histograms));
  RadixPassParameters p{.from = all.from,
                        .to = nullptr,
                        .positions_from = cargo,
                        .positions_to = nullptr,
                        .histograms = words_at(layout.histograms),
                        .tickets = words_at(layout.tickets),
                        .links = words_at(layout.links),
                        .length = all.length,
                        .pass = 0,
                        .tiles_per_row = layout.tiles_per_row,
                        .items = layout.items};
  for (; p.pass < passes; ++p.pass) {
    const int64_t later_passes = passes - 1 - p.pass;
    if (later_passes % 2 == 1) {
      p.to = at(layout.spare_values);
      p.positions_to = static_cast<uint32_t*>(at(layout.spare_positions));
    } else {
      p.to = results_.values || later_passes == 0 ? all.values : at(layout.other_values);
      p.positions_to = all.positions;
    }
    pass_->launch_with(launch, radix_grid(layout.tiles, dtype_, results_.positions), p);
    p.from = p.to;
    p.positions_from = p.positions_to;
  }
}

RadixSorter::Layout RadixSorter::layout_of(Rows rows, int passes) const {
  // Smaller tiles would spend their time in looking back.
  constexpr int64_t kMinItems = 4;
  const int size = static_cast<int>(size_of(dtype_));
  const int64_t total = rows.total();
  Layout layout{};
  layout.items = static_cast<int32_t>(
      std::clamp<int64_t>(ceil_div(total, int64_t{kRadixThreads} * multiprocessors_), kMinItems,
                          max_radix_items(size)));
  layout.tiles_per_row =
      checked_blocks(ceil_div(rows.length, int64_t{layout.items} * kRadixThreads));
  layout.tiles = checked_blocks(rows.count * layout.tiles_per_row);
  layout.tickets = layout.take(passes * sizeof(uint64_t));
  layout.histograms = layout.take(rows.count * size * kDigits * sizeof(uint64_t));
  layout.links = layout.take(size_t{layout.tiles} * kDigits * sizeof(uint64_t));
  layout.cleared_words = static_cast<int64_t>(layout.bytes / sizeof(uint64_t));
  layout.spare_values = layout.take(passes > 1 ? total * size : 0);
  layout.spare_positions =
      layout.take(results_.positions && passes > 1 ? total * sizeof(uint32_t) : 0);
  layout.other_values = layout.take(!results_.values && passes > 2 ? total * size : 0);
  return layout;
}

void RadixSorter::count_digits(const Launch& launch, const RowSortParameters& all, int passes,
                               uint64_t* histograms) {
  constexpr int64_t kUnit = 4096;
  constexpr int64_t kMaxUnits = 1 << 16;
  const int64_t units = ceil_div(all.rows * all.length, 4 * kUnit * multiprocessors_);
  const auto span = static_cast<uint32_t>(std::min(units, kMaxUnits) * kUnit);
  const uint32_t spans = checked_blocks(ceil_div(all.length, span));
  histogram_->launch_with(
      launch, {.blocks_x = checked_blocks(all.rows * spans), .threads_x = kRadixThreads},
      HistogramParameters{all.from, histograms, all.length, span, spans, passes});
}

}  // namespace mlx_like::cuda
