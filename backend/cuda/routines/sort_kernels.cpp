#include "backend/cuda/routines/sort_kernels.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "backend/cuda/jit/kernel_text.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"
#include "mlx_like/runtime/routines/sort.h"

namespace mlx_like::cuda {
namespace {

struct Entry {
  const char* header;
  const char* function;
  const char* bounds;
  const char* parameters;
  bool takes_flag;
};

constexpr const char* kRadixBounds = "kRadixThreads, 2";

/// In the order of SortKernel.
constexpr Entry kEntries[] = {
    {"counting", "sort_by_counting", "kShortRowThreads", "RowSortParameters", false},
    {"network", "sort_by_network", "kShortRowThreads", "RowSortParameters", false},
    {"block_sort", "sort_in_block", kRadixBounds, "RowSortParameters", true},
    {"merge", "sort_tiles", kRadixBounds, "MergeParameters", false},
    {"merge", "merge_tiles", "kMaxMergedTiles * kWarpSize, 4", "MergeParameters", false},
    {"radix_sort", "count_digits", kRadixBounds, "HistogramParameters", false},
    {"radix_sort", "sort_by_digit", kRadixBounds, "RadixPassParameters", true},
    {"tally", "sort_by_tally", "kTallyThreads, 1", "RowSortParameters", false},
    {"select", "select_from_tile", kRadixBounds, "SelectParameters", false},
    {"others", "list_others", "kOthersThreads", "OthersParameters", true},
    {"search", "search", "kSearchThreads", "SearchParameters", true},
};

}  // namespace

Rows rows_of(const RoutineStep::Operand& operand, const Arguments& arguments) {
  Rows rows{1, 1};
  for (const Param extent : operand.shape) rows = {rows.total(), arguments[extent]};
  return rows;
}

RowSortParameters sort_parameters(const RoutineStep& step, const Arguments& arguments) {
  const RoutineStep::Operand& input = step.inputs[0];
  const Rows rows = rows_of(input, arguments);
  std::byte* const to = arguments.origin(step.outputs[0].access, step.outputs[0].dtype);
  const bool with_positions =
      options_from<SortOptions>(step.options).result == SortResult::positions;
  return {.from = arguments.origin(input.access, input.dtype),
          .values = with_positions ? nullptr : to,
          .positions = with_positions ? reinterpret_cast<uint32_t*>(to) : nullptr,
          .rows = rows.count,
          .length = rows.length};
}

std::string sort_source(SortKernel kernel, Dtype dtype, bool flag) {
  const Entry& entry = kEntries[static_cast<int>(kernel)];
  const char* rest = !entry.takes_flag ? "" : flag ? ", true" : ", false";
  return KernelText{.header = concat("sort/", entry.header, ".cuh"),
                    .bounds = entry.bounds,
                    .parameters = entry.parameters,
                    .body = concat("  ", entry.function, "<", type_of(dtype), rest, ">(p);\n")}
      .source();
}

Grid network_grid(Rows rows, Dtype dtype) {
  const int64_t per_row =
      std::bit_ceil(static_cast<uint32_t>(ceil_div(rows.length, kNetworkItems)));
  const int64_t threads =
      std::min<int64_t>(round_up(rows.count * per_row, kWarpSize), kShortRowThreads);
  // Rows that span several warps exchange keys with their positions, in two halves.
  const size_t element = std::max<size_t>(4, 2 * size_of(dtype));
  return {
      .blocks_x = checked_blocks(ceil_div(rows.count * per_row, threads)),
      .threads_x = static_cast<uint32_t>(threads),
      .shared_bytes = static_cast<uint32_t>(per_row > kWarpSize ? 2 * kMaxShortRow * element : 0)};
}

Grid radix_grid(uint32_t blocks, Dtype dtype, bool with_positions) {
  const int bytes = radix_shared_bytes(static_cast<int>(size_of(dtype)), with_positions);
  return {
      .blocks_x = blocks, .threads_x = kRadixThreads, .shared_bytes = static_cast<uint32_t>(bytes)};
}

size_t ScratchLayout::take(size_t size) {
  return std::exchange(bytes, round_up(static_cast<int64_t>(bytes + size), kBufferAlignment));
}

}  // namespace mlx_like::cuda
