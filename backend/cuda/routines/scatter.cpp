#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "backend/cuda/jit/launchers.h"
#include "backend/cuda/kernels/scatter/parameters.h"
#include "backend/cuda/routines/row_sorter.h"
#include "backend/cuda/routines/scatter_kernels.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

constexpr int64_t kMaxBlocksY = 65535;
/// The tree of subtotals ends at the first level that has no more entries than this.
constexpr int64_t kMaxTopEntries = 256;
/// The table of owners has a word for each row of the target, and at most so many for an update.
constexpr int64_t kMaxOwnersPerUpdate = 8;
/// About twice the threads that a multiprocessor holds.
constexpr int64_t kFillingThreads = 4096;
constexpr SortResults kBothResults{.values = true, .positions = true};

/// How one run goes.
struct Scatter {
  Scatter(const ScatterStep& step, const Arguments& arguments)
      : count(arguments[step.count]), height(arguments[step.height]) {
    if (count > UINT32_MAX) {
      fail<DeviceError>("scatter", "A GPU takes at most ", UINT32_MAX,
                        " indices at once, but there are ", count, ". Split them.");
    }
    const int most = std::min(16 / static_cast<int>(size_of(step.dtype)), 8);
    const int64_t starts =
        arguments[step.width] | arguments[step.target.offset] | arguments[step.updates.offset];
    is_narrowed = count > RowSorter::kMaxMerged && height - 1 <= UINT32_MAX;
    variant = {step.combine, step.dtype, starts % most == 0 ? most : 1,
               is_narrowed ? uint32 : int64};
    width = arguments[step.width] / variant.columns;
    const bool assigns = step.combine == Combine::replace;
    has_owners = assigns && count > kMaxShortRow && height <= kMaxOwnersPerUpdate * count;
    while (!assigns && count >> kSubtotalBits * levels > kMaxTopEntries) ++levels;
  }

  /// Those of a radix sort of the rows' numbers.
  int passes() const {
    return static_cast<int>(ceil_div(std::bit_width(static_cast<uint64_t>(height - 1) | 1), 8));
  }

  /// Threads along y take one of `items` each, and those along x the columns.
  Grid grid_over(int64_t items) const {
    const uint32_t columns =
        std::bit_ceil(static_cast<uint32_t>(std::min<int64_t>(width, kScatterThreads)));
    return {.blocks_x = checked_blocks(ceil_div(items, kScatterThreads / columns)),
            .blocks_y = checked_blocks(std::min(ceil_div(width, columns), kMaxBlocksY)),
            .threads_x = columns,
            .threads_y = kScatterThreads / columns};
  }

  int64_t count, height;
  /// In groups of the variant's columns.
  int64_t width;
  ScatterVariant variant{};
  bool is_narrowed;
  bool has_owners;
  /// Of subtotals.
  int levels = 0;
};

/// What lies where in the scratch, after what the sort takes.
struct Layout : ScratchLayout {
  Layout(const Scatter& scatter, size_t sort_bytes) {
    const ScatterVariant& variant = scatter.variant;
    take(sort_bytes);
    narrowed = take(scatter.is_narrowed ? scatter.count * sizeof(uint32_t) : 0);
    rows = take(scatter.count * size_of(variant.row_dtype));
    positions = take(scatter.count * sizeof(uint32_t));
    int64_t entries = 0;
    for (int level = 1; level <= scatter.levels; ++level) {
      entries += scatter.count >> kSubtotalBits * level;
    }
    const size_t size = size_of(is_half(variant.dtype) ? float32 : variant.dtype);
    subtotals = take(entries * scatter.width * variant.columns * size);
  }

  size_t narrowed, rows, positions, subtotals;
};

/// Sorts the updates by row and then combines each row's, so no two threads share a target. A large
/// assignment finds each row's last update with a table instead.
class ScatterLauncher final : public Launcher {
 public:
  ScatterLauncher(const Target& target, const ScatterStep& step)
      : target_{target.gpu, target.multiprocessors},
        step_(step),
        sorter_(target, int64, kBothResults) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const Scatter scatter(step_, arguments);
    return scatter.has_owners ? scatter.height * sizeof(uint32_t) : layout_of(scatter).bytes;
  }

  void warm(const Arguments& arguments) override { kernels_for({step_, arguments}); }

  void speculate(const Arguments& arguments) override {
    const Scatter scatter(step_, arguments);
    Kernel::speculate(target_.gpu, scatter_source(scatter.variant));
    sorter_.speculate_on_lengths({1, scatter.count});
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    const Scatter scatter(step_, launch.arguments);
    const Kernels& kernels = kernels_for(scatter);
    if (scatter.has_owners) {
      assign(launch, scatter, *kernels.assign);
      return false;
    }
    ScatterParameters p = sort(launch, scatter);
    while (p.level < scatter.levels) {
      ++p.level;
      kernels.add_up->launch_with(launch, scatter.grid_over(p.count >> kSubtotalBits * p.level), p);
    }
    // Most threads find no row to begin where rows repeat, so a large grid's take several updates.
    Grid grid = scatter.grid_over(p.count);
    const int64_t threads = int64_t{grid.blocks_x} * grid.blocks_y * kScatterThreads;
    const int64_t turns = std::clamp<int64_t>(threads / (kFillingThreads * target_.multiprocessors),
                                              1, kMaxScatterSpan / kScatterThreads);
    p.span = static_cast<int32_t>(turns * grid.threads_y);
    grid.blocks_x = checked_blocks(ceil_div(p.count, p.span));
    if (grid.is_one_block()) p.signal = {launch.signal.counter, launch.signal.value};
    kernels.scatter->launch_with(launch, grid, p);
    return p.signal.counter != nullptr;
  }

 private:
  /// Those of one variant.
  struct Kernels {
    std::shared_ptr<Kernel> add_up, scatter, assign;
  };

  /// Starts compiling all that the run needs.
  const Kernels& kernels_for(const Scatter& scatter) {
    const ScatterVariant& variant = scatter.variant;
    Kernels& kernels = kernels_[variant.columns > 1][scatter.is_narrowed];
    const auto find = [this](std::shared_ptr<Kernel>& kernel, auto source, const auto&... choice) {
      if (!kernel) kernel = Kernel::find(target_.gpu, source(choice...));
    };
    if (scatter.has_owners) {
      find(claim_, claim_rows_source);
      find(kernels.assign, assign_owned_source, variant);
      return kernels;
    }
    if (scatter.is_narrowed) {
      find(narrow_, narrow_rows_source);
      if (!narrow_sorter_) narrow_sorter_.emplace(target_, uint32, kBothResults);
    } else {
      sorter_.warm({1, scatter.count});
    }
    if (scatter.levels > 0) find(kernels.add_up, add_up_source, variant);
    find(kernels.scatter, scatter_source, variant);
    return kernels;
  }

  Layout layout_of(const Scatter& scatter) {
    kernels_for(scatter);
    const Rows rows{1, scatter.count};
    return {scatter, scatter.is_narrowed ? narrow_sorter_->scratch_bytes(rows, scatter.passes())
                                         : sorter_.scratch_bytes(rows)};
  }

  const int64_t* rows_in(const Arguments& arguments) const {
    return reinterpret_cast<const int64_t*>(arguments.origin(step_.rows, int64));
  }

  /// Returns the parameters of the kernels that follow.
  ScatterParameters sort(const Launch& launch, const Scatter& scatter) {
    const Arguments& arguments = launch.arguments;
    const Layout layout = layout_of(scatter);
    const auto words_at = [&](size_t offset) {
      return reinterpret_cast<uint32_t*>(arguments.scratch + offset);
    };
    RowSortParameters all{rows_in(arguments), arguments.scratch + layout.rows,
                          words_at(layout.positions), 1, scatter.count};
    ScatterParameters p{.signal = {},
                        .target = arguments.origin(step_.target, step_.dtype),
                        .updates = arguments.origin(step_.updates, step_.dtype),
                        .rows = all.values,
                        .positions = all.positions,
                        .subtotals = arguments.scratch + layout.subtotals,
                        .count = scatter.count,
                        .width = scatter.width,
                        .level = 0,
                        .span = 0};
    if (!scatter.is_narrowed) {
      sorter_.launch(launch, all);
      return p;
    }
    narrow_->launch_with(
        launch,
        {.blocks_x = checked_blocks(ceil_div(p.count, kNarrowedItems * kScatterThreads)),
         .threads_x = kScatterThreads},
        NarrowParameters{rows_in(arguments), words_at(layout.narrowed), p.count});
    all.from = words_at(layout.narrowed);
    // An update of a position's size is sorted in its place, which saves gathering it afterwards.
    const uint32_t* cargo = nullptr;
    if (arguments[step_.width] == 1 && size_of(step_.dtype) == sizeof(uint32_t)) {
      cargo = static_cast<const uint32_t*>(p.updates);
      p.updates = all.positions;
      p.positions = nullptr;
    }
    narrow_sorter_->launch(launch, all, scatter.passes(), cargo);
    return p;
  }

  void assign(const Launch& launch, const Scatter& scatter, Kernel& kernel) {
    const Arguments& arguments = launch.arguments;
    OwnerParameters p{.target = arguments.origin(step_.target, step_.dtype),
                      .updates = arguments.origin(step_.updates, step_.dtype),
                      .rows = rows_in(arguments),
                      .owners = reinterpret_cast<uint32_t*>(arguments.scratch),
                      .count = scatter.count,
                      .width = scatter.width,
                      .is_claimed = 0};
    const Grid grid{.blocks_x = checked_blocks(ceil_div(p.count, kScatterThreads)),
                    .threads_x = kScatterThreads};
    claim_->launch_with(launch, grid, p);
    p.is_claimed = 1;
    claim_->launch_with(launch, grid, p);
    kernel.launch_with(launch, scatter.grid_over(p.count), p);
  }

  /// Without the partition, which it would keep alive.
  const Target target_;
  const ScatterStep& step_;
  RowSorter sorter_;
  std::optional<RadixSorter> narrow_sorter_;
  std::shared_ptr<Kernel> narrow_, claim_;
  /// By whether a thread takes several columns, and whether the rows' numbers are narrowed.
  std::array<std::array<Kernels, 2>, 2> kernels_;
};

}  // namespace

std::unique_ptr<Launcher> make_launcher(const Target& target, const ScatterStep& step) {
  return std::make_unique<ScatterLauncher>(target, step);
}

}  // namespace mlx_like::cuda
