#include "mlx_like/runtime/routines/scan.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "backend/cuda/jit/kernel_text.h"
#include "backend/cuda/kernels/scan/parameters.h"
#include "backend/cuda/routines/clearing.h"
#include "backend/cuda/routines/routines.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

// How the work is cut decides how floats round, so it depends on the shape and on no device.

namespace mlx_like::cuda {
namespace {

/// Columns are split until there are this many blocks.
constexpr int64_t kEnoughBlocks = 512;
/// From this many columns on, one thread for each keeps the memory busy.
constexpr int64_t kEnoughColumns = kEnoughBlocks * kScanThreads;

/// The least power of two that reaches `count`, but no more than `most`.
uint32_t threads_for(int64_t count, int64_t most) {
  return std::bit_ceil(static_cast<uint32_t>(std::min(count, most)));
}

struct RowCut {
  RowCut(const ScanExtents& extents, Dtype dtype, int vectors_per_thread) {
    // Fewer neighbours than this would read less than whole cache lines.
    constexpr int64_t kCoalescedThreads = 8;
    const int64_t vectors =
        ceil_div(extents.length, scan_vector_width(static_cast<int>(size_of(dtype))));
    const int64_t threads = ceil_div(vectors, vectors_per_thread);
    group = std::max(threads_for(threads, kScanThreads), threads_for(vectors, kCoalescedThreads));
    tiles_per_row = checked_blocks(ceil_div(threads, kScanThreads));
    blocks = checked_blocks(ceil_div(extents.outer, kScanThreads / group) * tiles_per_row);
    chain_words = tiles_per_row > 1 ? 1 + int64_t{blocks} * kLinkWords : 0;
  }

  uint32_t group;
  uint32_t tiles_per_row;
  uint32_t blocks;
  int64_t chain_words;
};

struct ColumnCut {
  explicit ColumnCut(const ScanExtents& extents) : columns(extents.outer * extents.inner) {
    // A shorter span would not repay the second launch.
    constexpr int64_t kMinRounds = 4;
    const int64_t most_y =
        columns >= kEnoughColumns ? 1 : kScanThreads / threads_for(extents.inner, kWarpSize);
    grid.threads_y = threads_for(ceil_div(extents.length, kColumnItems), most_y);
    grid.threads_x = kScanThreads / grid.threads_y;
    grid.blocks_x = checked_blocks(ceil_div(columns, grid.threads_x));
    const int64_t round = int64_t{grid.threads_y} * kColumnItems;
    const int64_t spans = std::max<int64_t>(kEnoughBlocks / grid.blocks_x, 1);
    span = round * std::max(ceil_div(extents.length, spans * round), kMinRounds);
    grid.blocks_y = static_cast<uint32_t>(ceil_div(extents.length, span));
  }

  int64_t columns;
  int64_t span;
  Grid grid;
};

class ScanLauncher final : public Launcher {
 public:
  ScanLauncher(Gpu& gpu, const RoutineStep& step)
      : gpu_(gpu),
        step_(step),
        options_(options_from<ScanOptions>(step.options)),
        dtype_(step.inputs[0].dtype) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const ScanExtents extents({step_, arguments});
    if (extents.inner == 1) return row_cut(extents).chain_words * sizeof(uint64_t);
    const ColumnCut cut(extents);
    return (cut.grid.blocks_y - 1) * cut.columns * sizeof(uint64_t);
  }

  void warm(const Arguments& arguments) override { find_kernels(ScanExtents({step_, arguments})); }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    const RoutineRun run(step_, launch.arguments);
    const ScanExtents extents(run);
    find_kernels(extents);
    if (extents.inner == 1) {
      scan_rows(launch, run, extents);
    } else {
      scan_columns(launch, run, extents);
    }
    return false;
  }

 private:
  int vectors_per_thread() const {
    const int width = scan_vector_width(static_cast<int>(size_of(dtype_)));
    // A logsumexp is bound by arithmetic, and its code is long.
    return options_.kind == Scan::logsumexp ? 8 / width : std::min(32 / width, 8);
  }

  RowCut row_cut(const ScanExtents& extents) const {
    return {extents, dtype_, vectors_per_thread()};
  }

  std::string op_and_type() const {
    static constexpr const char* kOps[] = {"Sum", "Prod", "Max", "Min", "LogSumExp"};
    return concat("scalar::", kOps[static_cast<int>(options_.kind)], ", ", type_of(dtype_));
  }

  std::shared_ptr<Kernel> column_kernel(const std::string& call) const {
    const KernelText text{.header = "scan/columns.cuh",
                          .bounds = concat(kScanThreads),
                          .parameters = "ColumnScanParameters",
                          .body = concat("  ColumnSpan<", op_and_type(), ">(p).", call, "();\n")};
    return Kernel::find(gpu_, text.source());
  }

  void find_kernels(const ScanExtents& extents) {
    const char* inclusive = options_.inclusive ? "true" : "false";
    if (extents.inner > 1) {
      if (!columns_) columns_ = column_kernel(concat("scan<", inclusive, ">"));
      if (!totals_ && ColumnCut(extents).grid.blocks_y > 1) totals_ = column_kernel("store_total");
      return;
    }
    if (!clearing_ && row_cut(extents).chain_words > 0) clearing_.emplace(gpu_);
    if (rows_) return;
    const KernelText text{
        .header = "scan/rows.cuh",
        .bounds = concat(kScanThreads, size_of(dtype_) <= 4 ? ", 4" : ", 3"),
        .parameters = "RowScanParameters",
        .body = concat("  scan_rows<", op_and_type(), ", ", vectors_per_thread(), ", ",
                       options_.reverse ? "true" : "false", ", ", inclusive, ">(p);\n")};
    rows_ = Kernel::find(gpu_, text.source());
  }

  void scan_rows(const Launch& launch, const RoutineRun& run, const ScanExtents& extents) {
    const RowCut cut = row_cut(extents);
    uint64_t* chain = cut.chain_words > 0 ? clearing_->launch(launch, cut.chain_words) : nullptr;
    rows_->launch_with(
        launch, {.blocks_x = cut.blocks, .threads_x = kScanThreads},
        RowScanParameters{run.inputs[0].data, run.outputs[0].data, chain, extents.outer,
                          extents.length, cut.tiles_per_row, cut.group});
  }

  void scan_columns(const Launch& launch, const RoutineRun& run, const ScanExtents& extents) {
    const ColumnCut cut(extents);
    const size_t start =
        options_.reverse ? (extents.length - 1) * extents.inner * size_of(dtype_) : 0;
    const ColumnScanParameters parameters{
        .from = run.inputs[0].data + start,
        .to = run.outputs[0].data + start,
        .totals = launch.arguments.scratch,
        .columns = cut.columns,
        .inner = extents.inner,
        .length = extents.length,
        .span = cut.span,
        .step = options_.reverse ? -extents.inner : extents.inner};
    Grid all_but_last = cut.grid;
    if (--all_but_last.blocks_y > 0) totals_->launch_with(launch, all_but_last, parameters);
    columns_->launch_with(launch, cut.grid, parameters);
  }

  Gpu& gpu_;
  const RoutineStep& step_;
  const ScanOptions options_;
  const Dtype dtype_;
  std::optional<Clearing> clearing_;
  std::shared_ptr<Kernel> rows_, totals_, columns_;
};

}  // namespace

std::unique_ptr<Launcher> make_scan_launcher(const Target& target, const RoutineStep& step) {
  return std::make_unique<ScanLauncher>(target.gpu, step);
}

}  // namespace mlx_like::cuda
