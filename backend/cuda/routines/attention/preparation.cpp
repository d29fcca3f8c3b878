#include "backend/cuda/routines/attention/preparation.h"

#include <algorithm>
#include <array>

#include "backend/cuda/jit/kernel_text.h"
#include "backend/cuda/kernels/split/parameters.h"
#include "backend/cuda/routines/attention_kernel.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

/// The rows of cells get fewer warps each where they would have more than this in all.
constexpr int64_t kSummaryWarps = 4096;

/// Without its addresses.
MaskSummary summary_of(const AttentionRun& run) {
  const auto unless_broadcast = [&](size_t axis) {
    return run.mask_stride(axis) == 0 ? 1 : static_cast<int32_t>(run.queries().shape[axis]);
  };
  MaskSummary summary{};
  summary.examples = unless_broadcast(0);
  summary.heads = unless_broadcast(1);
  summary.rows = unless_broadcast(2);
  summary.down = static_cast<int32_t>(ceil_div(summary.rows, MaskSummary::kCellRows));
  summary.across = static_cast<int32_t>(ceil_div(run.key_count(), MaskSummary::kCellKeys));
  return summary;
}

int64_t sequences_of(const MaskSummary& summary) {
  return int64_t{summary.examples} * summary.heads;
}

int64_t word_bytes(const MaskSummary& summary) {
  return sequences_of(summary) * summary.rows * summary.across * (MaskSummary::kCellKeys / 8);
}

std::array<const Tensor*, 3> operands_of(const AttentionRun& run) {
  return {&run.queries(), &run.keys(), &run.values()};
}

size_t bytes_of_parts(const Tensor& tensor) {
  return element_count(tensor.shape) * split::kParts * sizeof(uint16_t);
}

}  // namespace

MaskSummariser::MaskSummariser(Gpu& gpu, Dtype mask)
    : kernel_(
          Kernel::find(gpu, KernelText{.header = "attention/mask_summary.cuh",
                                       .bounds = concat(MaskSummary::kMostWarps * kWarpSize, ", 1"),
                                       .parameters = "MaskSummaryParameters",
                                       .body = concat("  attention::MaskCells<", type_of(mask),
                                                      ">(p).summarise();\n")}
                                .source())) {}

size_t MaskSummariser::scratch_bytes(const AttentionRun& run) {
  const MaskSummary summary = summary_of(run);
  return word_bytes(summary) + sequences_of(summary) * summary.down * summary.across;
}

MaskSummary MaskSummariser::launch(const Launch& launch, const AttentionRun& run,
                                   std::byte* scratch) const {
  MaskSummary summary = summary_of(run);
  summary.words = reinterpret_cast<uint16_t*>(scratch);
  summary.cells = reinterpret_cast<uint8_t*>(scratch + word_bytes(summary));
  const uint32_t blocks = checked_blocks(sequences_of(summary) * summary.down);
  const int64_t warps =
      std::min<int64_t>({ceil_div(kSummaryWarps, blocks), summary.across, MaskSummary::kMostWarps});
  const Grid grid{.blocks_x = blocks, .threads_x = static_cast<uint32_t>(warps * kWarpSize)};
  kernel_->launch_with(launch, grid, MaskSummaryParameters{parameters_of(run), summary});
  return summary;
}

RowSplitter::RowSplitter(Gpu& gpu)
    : kernel_(Kernel::find(gpu, KernelText{.header = "attention/splitting.cuh",
                                           .bounds = std::to_string(SplitRowsParameters::kThreads),
                                           .parameters = "SplitRowsParameters",
                                           .body = "  attention::split_rows(p);\n"}
                                    .source())) {}

size_t RowSplitter::scratch_bytes(const AttentionRun& run) {
  size_t bytes = 0;
  for (const Tensor* operand : operands_of(run)) bytes += bytes_of_parts(*operand);
  return bytes;
}

void RowSplitter::launch(const Launch& launch, const AttentionRun& run, std::byte* scratch,
                         TileParameters& tiles) const {
  constexpr int kThreads = SplitRowsParameters::kThreads;
  const std::array all_rows{&tiles.own.features, &tiles.swept.features, &tiles.swept.values};
  SplitRowsParameters parameters{};
  parameters.batch = run.batch();
  int64_t blocks = 0;
  for (size_t i = 0; i < all_rows.size(); ++i) {
    const Tensor& operand = *operands_of(run)[i];
    const Shape& shape = operand.shape;
    parameters.operands[i] = {.rows = *all_rows[i],
                              .parts = scratch,
                              .heads = static_cast<int32_t>(shape[1]),
                              .count = static_cast<int32_t>(shape[2]),
                              .width = static_cast<int32_t>(shape[3]),
                              .blocks = checked_blocks(ceil_div(
                                  element_count(shape) / split::kVectorElements, kThreads))};
    *all_rows[i] = {scratch, shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3]};
    blocks += parameters.operands[i].blocks;
    scratch += bytes_of_parts(operand);
  }
  kernel_->launch_with(launch, {.blocks_x = checked_blocks(blocks), .threads_x = kThreads},
                       parameters);
}

}  // namespace mlx_like::cuda
