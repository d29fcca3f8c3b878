#include "backend/cuda/routines/projection_kernels.h"

#include <algorithm>
#include <bit>

#include "backend/cuda/jit/kernel_text.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda::projection {
namespace {

using Family = Variant::Family;

constexpr int64_t kMaxBlocksZ = 65535;
/// Keeps the offsets within a few rows in 32 bits.
constexpr int64_t kMaxStreamedDepth = 1 << 24;
/// So few products leave multiprocessors idle if they share tiles.
constexpr int64_t kFewProducts = 32;
/// Grouping compares every index with every matrix's number.
constexpr int64_t kMaxComparisons = int64_t{1} << 28;

constexpr int64_t kMinStripWarps = 4;
constexpr int kMaxStripWarps = 16;
constexpr int64_t kMaxStripSharedBytes = 72 << 10;

int bits_of(WeightFormat format, Dtype dtype) {
  return format.is_dense() ? 8 * static_cast<int>(size_of(dtype)) : format.bits;
}

std::string format_type(WeightFormat format, Dtype dtype) {
  if (format.is_dense()) return concat("projection::Dense<", type_of(dtype), ">");
  return concat("projection::Format<", type_of(dtype), ", Encoding{",
                static_cast<int>(format.encoding), "}, ", int{format.bits}, ", ",
                int{format.group_size}, ">");
}

/// Whether each product is best served by reading its matrix once, straight into registers.
bool streams_weights(const Problem& p, bool has_aligned_weights) {
  const int64_t vector = 16 / static_cast<int64_t>(size_of(p.dtype));
  const bool has_vectors = has_aligned_weights && p.k_stride == 1 &&
                           (p.k | p.n_stride | p.matrix_stride) % vector == 0 &&
                           p.k <= kMaxStreamedDepth;
  return has_vectors && p.options.selection != Selection::segments &&
         p.m <= mlx_like::projection::kFewRows &&
         p.batch <= std::clamp(2 * p.matrices, kFewProducts, kMaxBlocksZ);
}

Variant strips_for(const Problem& p, int multiprocessors) {
  const WeightFormat format = p.options.format;
  const int bits = bits_of(format, p.dtype);
  const int row_tiles = p.m <= 8 ? 1 : p.m <= 16 ? 2 : 4;
  // Wide strips read x half as often, which pays if nearly every multiprocessor still has one.
  const bool is_wide = (row_tiles > 1 || !format.is_dense()) &&
                       8 * ceil_div(p.n, 32) * p.batch >= int64_t{7} * multiprocessors;
  const int column_tiles = is_wide ? 2 : 1;
  // The shorter a lane's run of x, the fewer cache lines each of the warp's loads touches.
  const int longest = lane_chunk(bits, format.group_size);
  const int chunk = row_tiles == 1 ? longest : std::clamp(16, least_chunk(bits), longest);

  int steps = (format.is_dense() ? 4 : 2) / column_tiles;
  if (row_tiles == 1 && !format.is_dense()) {
    // A multiprocessor that has only one strip needs all of it in flight.
    steps = !is_wide && p.k > int64_t{kMaxStripWarps} * 2 * 4 * chunk ? 4 : 2;
  }
  return {Family::strips, true, row_tiles, column_tiles, chunk, steps};
}

Choice choose_strips(const Problem& p, int multiprocessors) {
  const Variant v = strips_for(p, multiprocessors);
  const int64_t rows = std::min(p.m, int64_t{8} * v.row_tiles);
  const int64_t columns = int64_t{16} * v.column_tiles;
  const int64_t blocks = ceil_div(p.n, columns) * ceil_div(p.m, rows) * p.batch;
  const int64_t rounds = ceil_div(p.k, int64_t{4} * v.steps * v.chunk);
  int64_t filling = ceil_div(int64_t{kMaxStripWarps} * multiprocessors, blocks * v.column_tiles);
  if (blocks <= multiprocessors) {
    // Many rows take many registers, and a short product is often one of several side by side.
    filling = v.row_tiles > 1 && rounds <= kMaxStripWarps ? kMaxStripWarps / 2 : kMaxStripWarps;
  }
  const int64_t warp_bytes = rows * (columns + kStripPadding) * int64_t{sizeof(float)};
  const uint32_t warps = std::bit_floor(static_cast<uint32_t>(
      std::min({rounds, std::max(filling, kMinStripWarps), kMaxStripSharedBytes / warp_bytes})));
  return {.variant = v,
          .grid = {.blocks_x = checked_blocks(ceil_div(p.n, columns)),
                   .blocks_y = static_cast<uint32_t>(ceil_div(p.m, rows)),
                   .blocks_z = static_cast<uint32_t>(p.batch),
                   .threads_x = warps * kWarpSize,
                   .shared_bytes = static_cast<uint32_t>(warps * warp_bytes)}};
}

Choice choose_dots(const Problem& p) {
  return {.variant = {Family::dots},
          .grid = {.blocks_x = checked_blocks(ceil_div(p.n, kDotSide)),
                   .blocks_y = static_cast<uint32_t>(ceil_div(p.m, kDotSide)),
                   .blocks_z = static_cast<uint32_t>(p.batch),
                   .threads_x = kDotThreads}};
}

Choice choose_tiles(const Problem& p) {
  const int64_t apart = p.batch * ceil_div(p.m, kTileRows);
  const int64_t together = p.batch * p.m / kTileRows + p.matrices;
  const bool groups = p.options.selection == Selection::gathered && together < apart &&
                      p.matrices <= kMaxComparisons / p.batch;
  const bool along_k = p.options.format.is_dense() ? p.k_stride == 1 : p.options.along_k;
  return {.variant = {Family::tiles, along_k},
          .grid = {.blocks_x =
                       checked_blocks((groups ? together : apart) * ceil_div(p.n, kTileColumns)),
                   .threads_x = kTileThreads},
          .groups = groups ? together : 0};
}

}  // namespace

Choice choose_kernel(const Problem& problem, bool has_aligned_weights, int multiprocessors) {
  if (!streams_weights(problem, has_aligned_weights)) return choose_tiles(problem);
  return is_half(problem.dtype) ? choose_strips(problem, multiprocessors) : choose_dots(problem);
}

Parameters parameters_of(const Problem& p) {
  return {p.x, p.weights, p.scales, p.biases,  p.selector,      p.out,      p.m,
          p.n, p.k,       p.batch,  p.repeats, p.matrix_stride, p.n_stride, p.k_stride};
}

std::string source_of(const Problem& problem, const Variant& variant) {
  const std::string format = format_type(problem.options.format, problem.dtype);
  const std::string types = concat(format, ", ", type_of(problem.out_dtype));
  const auto text = [](std::string header, std::string bounds, std::string body) {
    return KernelText{.header = std::move(header),
                      .bounds = std::move(bounds),
                      .parameters = "projection::Parameters",
                      .body = std::move(body)};
  };
  if (variant.family == Family::dots) {
    return text("projection/dots.cuh", concat(kDotThreads),
                concat("  projection::dots<", format, ">(p);\n"))
        .source();
  }
  if (variant.family == Family::tiles) {
    const bool has_segments = problem.options.selection == Selection::segments;
    return text("projection/tiles.cuh", concat(kTileThreads, is_half(problem.dtype) ? ", 3" : ""),
                concat("  projection::Tile<", types, ", ", variant.along_k, ", ", has_segments,
                       ">::run(p);\n"))
        .source();
  }
  // A light kernel leaves half of the registers to the next one, which can then load early.
  const bool is_light = variant.row_tiles * variant.column_tiles == 1 &&
                        (problem.options.format.is_dense() || variant.steps == 2);
  const int blocks = is_light ? 2 : 1;
  KernelText strips = text("projection/strips.cuh",
                           concat(kMaxStripWarps * kWarpSize, ", ", blocks), "  strip.run();\n");
  strips.early = concat("  if (!p.is_settled) await_earlier(order);\n  projection::Strip<", types,
                        ", ", variant.row_tiles, ", ", variant.column_tiles, ", ", variant.chunk,
                        ", ", variant.steps, "> strip(p);\n");
  return strips.source();
}

std::string grouping_source() {
  return KernelText{.header = "projection/grouping.cuh",
                    .bounds = concat(kGroupingThreads),
                    .parameters = "projection::Parameters",
                    .body = "  projection::group_rows(p);\n"}
      .source();
}

std::string unpacking_source(WeightFormat format, Dtype dtype) {
  return KernelText{.header = "projection/weights.cuh",
                    .bounds = concat(kUnpackingThreads),
                    .parameters = "projection::UnpackingParameters",
                    .body = concat("  projection::unpack<", format_type(format, dtype), ">(p);\n")}
      .source();
}

}  // namespace mlx_like::cuda::projection
