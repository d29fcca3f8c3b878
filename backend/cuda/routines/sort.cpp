#include "mlx_like/runtime/routines/sort.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "backend/cuda/jit/kernel_text.h"
#include "backend/cuda/kernels/sort/parameters.h"
#include "backend/cuda/routines/clearing.h"
#include "backend/cuda/routines/routines.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

constexpr uint32_t kSmallBlock = 256;

/// The kernel that calls `function<T, flag>(p)`.
std::shared_ptr<Kernel> kernel_for(Gpu& gpu, KernelText text, std::string_view function,
                                   Dtype dtype, std::optional<bool> flag) {
  const char* rest = !flag ? "" : *flag ? ", true" : ", false";
  text.body = concat("  ", function, "<", type_of(dtype), rest, ">(p);\n");
  return Kernel::find(gpu, text.source());
}

KernelText text_of(std::string header, std::string bounds, std::string parameters) {
  return {.header = std::move(header),
          .bounds = std::move(bounds),
          .parameters = std::move(parameters),
          .body = {}};
}

struct Rows {
  int64_t count;
  int64_t length;
};

/// How rows that no block can hold are cut into tiles, and what lies where in the scratch.
struct Passes {
  Passes(Rows rows, int element_size, bool with_positions, int multiprocessors) {
    // Smaller tiles would spend their time in looking back.
    constexpr int64_t kMinItems = 4;
    const int64_t total = rows.count * rows.length;
    items = static_cast<int32_t>(
        std::clamp<int64_t>(ceil_div(total, int64_t{kRadixThreads} * multiprocessors), kMinItems,
                            max_radix_items(element_size)));
    tiles_per_row = checked_blocks(ceil_div(rows.length, int64_t{items} * kRadixThreads));
    tiles = checked_blocks(rows.count * tiles_per_row);

    const auto take = [this](size_t size) {
      return std::exchange(bytes, (bytes + size + kBufferAlignment - 1) & -kBufferAlignment);
    };
    tickets = take(element_size * sizeof(uint64_t));
    histograms = take(rows.count * element_size * kDigits * sizeof(uint64_t));
    links = take(size_t{tiles} * kDigits * sizeof(uint64_t));
    cleared_words = static_cast<int64_t>(bytes / sizeof(uint64_t));
    spare_values = take(element_size > 1 ? total * element_size : 0);
    spare_positions = take(with_positions && element_size > 1 ? total * sizeof(uint32_t) : 0);
    other_values = take(with_positions && element_size > 2 ? total * element_size : 0);
  }

  int32_t items;
  uint32_t tiles_per_row, tiles;
  int64_t cleared_words;
  size_t bytes = 0;
  size_t tickets, histograms, links;
  /// Passes write to the spares and to the output by turns. Where the output takes positions, the
  /// values need a second array.
  size_t spare_values, spare_positions, other_values;
};

class SortLauncher final : public Launcher {
 public:
  SortLauncher(const Target& target, const RoutineStep& step)
      : gpu_(target.gpu),
        multiprocessors_(target.multiprocessors),
        step_(step),
        dtype_(step.inputs[0].dtype),
        size_(static_cast<int>(size_of(dtype_))),
        with_positions_(options_from<SortOptions>(step.options).result == SortResult::positions) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const Rows rows = rows_of(arguments);
    return fits_block(rows) ? 0 : passes_over(rows).bytes;
  }

  void warm(const Arguments& arguments) override {
    const Rows rows = rows_of(arguments);
    const auto radix = [&](const char* parameters, const char* function, std::optional<bool> flag) {
      return kernel_for(gpu_,
                        text_of("sort/radix_sort.cuh", concat(kRadixThreads, ", 2"), parameters),
                        function, dtype_, flag);
    };
    if (rows.length <= kMaxNetworkRow) {
      if (network_) return;
      network_ =
          kernel_for(gpu_, text_of("sort/network.cuh", concat(kMaxNetworkRow), "RowSortParameters"),
                     "sort_by_network", dtype_, with_positions_);
    } else if (fits_block(rows)) {
      if (!in_block_) in_block_ = radix("RowSortParameters", "sort_in_block", with_positions_);
    } else if (!pass_) {
      clearing_.emplace(gpu_);
      histogram_ = radix("HistogramParameters", "count_digits", std::nullopt);
      pass_ = radix("RadixPassParameters", "sort_by_digit", with_positions_);
    }
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    warm(launch.arguments);
    const Rows rows = rows_of(launch.arguments);
    const auto origin = [&](const RoutineStep::Operand& operand) {
      return launch.arguments.origin(operand.access, operand.dtype);
    };
    const RowSortParameters all{origin(step_.inputs[0]), origin(step_.outputs[0]), rows.count,
                                rows.length};
    if (rows.length <= kMaxNetworkRow) {
      const uint32_t width = std::bit_ceil(static_cast<uint32_t>(rows.length));
      const uint32_t threads = std::max(width, kSmallBlock);
      const uint32_t blocks = checked_blocks(ceil_div(rows.count, threads / width));
      network_->launch_with(launch, {.blocks_x = blocks, .threads_x = threads}, all);
    } else if (fits_block(rows)) {
      in_block_->launch_with(launch, radix_grid(checked_blocks(rows.count)), all);
    } else {
      sort_in_passes(launch, all);
    }
    return false;
  }

 private:
  Rows rows_of(const Arguments& arguments) const {
    Rows rows{1, 1};
    for (const Param extent : step_.inputs[0].shape) {
      rows = {rows.count * rows.length, arguments[extent]};
    }
    return rows;
  }

  bool fits_block(Rows rows) const {
    return rows.length <= int64_t{max_radix_items(size_)} * kRadixThreads;
  }

  Passes passes_over(Rows rows) const { return {rows, size_, with_positions_, multiprocessors_}; }

  Grid radix_grid(uint32_t blocks) const {
    return {.blocks_x = blocks,
            .threads_x = kRadixThreads,
            .shared_bytes = static_cast<uint32_t>(radix_shared_bytes(size_, with_positions_))};
  }

  void count_digits(const Launch& launch, const RowSortParameters& all, uint64_t* histograms) {
    constexpr int64_t kUnit = 4096;
    constexpr int64_t kMaxUnits = 1 << 16;
    const int64_t units = ceil_div(all.rows * all.length, 4 * kUnit * multiprocessors_);
    const auto span = static_cast<uint32_t>(std::min(units, kMaxUnits) * kUnit);
    const uint32_t spans = checked_blocks(ceil_div(all.length, span));
    histogram_->launch_with(
        launch, {.blocks_x = checked_blocks(all.rows * spans), .threads_x = kRadixThreads},
        HistogramParameters{all.from, histograms, all.length, span, spans});
  }

  void sort_in_passes(const Launch& launch, const RowSortParameters& all) {
    const Passes passes = passes_over({all.rows, all.length});
    const auto at = [&](size_t offset) -> void* { return launch.arguments.scratch + offset; };
    const auto words_at = [&](size_t offset) { return static_cast<uint64_t*>(at(offset)); };
    clearing_->launch(launch, passes.cleared_words);
    count_digits(launch, all, words_at(passes.histograms));
    RadixPassParameters p{.from = all.from,
                          .to = nullptr,
                          .positions_from = nullptr,
                          .positions_to = nullptr,
                          .histograms = words_at(passes.histograms),
                          .tickets = words_at(passes.tickets),
                          .links = words_at(passes.links),
                          .length = all.length,
                          .pass = 0,
                          .tiles_per_row = passes.tiles_per_row,
                          .items = passes.items};
    for (; p.pass < size_; ++p.pass) {
      const int64_t later_passes = size_ - 1 - p.pass;
      const bool to_spare = later_passes % 2 == 1;
      p.to = to_spare ? at(passes.spare_values) : all.to;
      if (with_positions_) {
        p.positions_to = static_cast<uint32_t*>(to_spare ? at(passes.spare_positions) : all.to);
        if (!to_spare) p.to = later_passes > 0 ? at(passes.other_values) : nullptr;
      }
      pass_->launch_with(launch, radix_grid(passes.tiles), p);
      p.from = p.to;
      p.positions_from = p.positions_to;
    }
  }

  Gpu& gpu_;
  const int multiprocessors_;
  const RoutineStep& step_;
  const Dtype dtype_;
  const int size_;
  const bool with_positions_;
  std::optional<Clearing> clearing_;
  std::shared_ptr<Kernel> network_, in_block_, histogram_, pass_;
};

class SearchLauncher final : public Launcher {
 public:
  SearchLauncher(Gpu& gpu, const RoutineStep& step)
      : step_(step),
        kernel_(kernel_for(
            gpu, text_of("sort/search.cuh", concat(kSmallBlock), "SearchParameters"), "search",
            step.inputs[0].dtype,
            options_from<SortOptions>(step.options).result == SortResult::last_places)) {}

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    const RoutineRun run(step_, launch.arguments);
    const int64_t length = run.inputs[0].shape.back();
    const int64_t rows = element_count(run.inputs[0].shape) / length;
    const int64_t count = element_count(run.inputs[1].shape);
    kernel_->launch_with(
        launch,
        {.blocks_x = checked_blocks(ceil_div(count * search_lanes(count), kSmallBlock)),
         .threads_x = kSmallBlock},
        SearchParameters{run.inputs[0].data, run.inputs[1].data,
                         reinterpret_cast<uint32_t*>(run.outputs[0].data), length, count,
                         count / rows});
    return false;
  }

 private:
  const RoutineStep& step_;
  const std::shared_ptr<Kernel> kernel_;
};

}  // namespace

std::unique_ptr<Launcher> make_sort_launcher(const Target& target, const RoutineStep& step) {
  if (options_from<SortOptions>(step.options).searches()) {
    return std::make_unique<SearchLauncher>(target.gpu, step);
  }
  return std::make_unique<SortLauncher>(target, step);
}

}  // namespace mlx_like::cuda
