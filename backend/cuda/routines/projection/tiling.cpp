#include "backend/cuda/routines/projection/tiling.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "mlx_like/base/integers.h"

namespace mlx_like::cuda::projection {
namespace {

/// Grouping compares every index with every matrix's number.
constexpr int64_t kMaxComparisons = int64_t{1} << 28;
constexpr int64_t kMaxHeight = 128;
constexpr int kMaxStages = 8;
/// So many tiles of rows run side by side.
constexpr int64_t kBand = 16;
/// A part of k is a multiple of every group size.
constexpr int64_t kSplitMultiple = 128;
constexpr int64_t kMinSplitDepth = 512;
constexpr int64_t kMaxSplits = 16;

/// A block's warps and slabs, how many blocks share a multiprocessor, and the deepest stage.
struct Outline {
  int warps, slabs, resident, depth;
};

int height_for(const Job& job) {
  const Problem& p = job.first();
  // Some matrices get several times their share of the rows.
  const int64_t busy = job.is_gathered() ? 3 * p.batch * p.m / p.matrices : 0;
  const int64_t even = ceil_div(p.m, ceil_div(p.m, kMaxHeight));
  const int64_t rows = std::min(std::max(even, busy), kMaxHeight);
  return static_cast<int>(round_up(rows, int64_t{rows <= 16 ? 8 : 32}));
}

/// Nothing, if two stages do not fit the shared memory.
std::optional<Kind> fit(const Job& job, const Machine& machine, Outline outline, int height) {
  const int bits = job.bits();
  const int rings = job.arrays() - 1;
  const int room = static_cast<int>(
      std::min(machine.card.shared_bytes_per_block,
               machine.card.shared_bytes_per_multiprocessor / outline.resident - 1024));
  // A line of a stage is whole vectors. With many rows, three stages are worth more than deep ones.
  const int least_depth = bits % 2 == 0 ? 64 : 128;
  TileShape shape{outline.warps, outline.slabs, height, std::max(outline.depth, least_depth),
                  height <= 32 ? 2 : 3};
  while (shape.depth > least_depth && shape.shared_bytes(bits, rings) > room) shape.depth /= 2;
  // A ring of scales serves copies that are up to two of its vectors ahead.
  const int ahead =
      rings == 0 ? kMaxStages : 32 / rings * job.first().options.format.group_size / shape.depth;
  shape.stages = std::min(kMaxStages, 1 + ahead);
  while (shape.stages >= 2 && shape.shared_bytes(bits, rings) > room) --shape.stages;
  if (shape.stages < 2) return {};
  // Warpgroups take as long for 8 rows as for 32, and longer than warps do for either.
  return Kind{.family = Family::tiles,
              .resident = outline.resident,
              .shape = shape,
              .uses_warpgroups = machine.has_warpgroups() && height > 32};
}

struct Tiling {
  Kind kind;
  int64_t splits = 1;
  double microseconds = std::numeric_limits<double>::infinity();
};

/// Fitted to an H100. It only has to rank tilings, where what matters most is how the blocks divide
/// among the multiprocessors.
double estimate(const Job& job, const Machine& machine, const Kind& kind, int64_t splits) {
  const Problem& p = job.first();
  const TileShape& shape = kind.shape;
  const int64_t tiles = RowTiles(job, shape.height).count * job.blocks_of(shape.lines());
  const int64_t each = ceil_div(tiles * splits, int64_t{machine.multiprocessors});
  const auto depth = static_cast<double>(round_up(ceil_div(p.k, splits), kSplitMultiple));
  // A multiprocessor with few warps leaves much of its time unused.
  const auto warps = static_cast<double>(std::min<int64_t>(each, kind.resident) * shape.warps);
  const double busy = warps * shape.slabs / (warps * shape.slabs + (shape.height <= 64 ? 6 : 2));
  const double work = 0.31e-6 * shape.lines() * (shape.height + 32) * depth / busy;
  const auto sums =
      static_cast<double>(splits * tiles * shape.lines() * std::min<int64_t>(p.m, shape.height));
  return static_cast<double>(each) * work +
         4.0 * static_cast<double>(ceil_div(each, int64_t{kind.resident})) +
         (splits > 1 ? 2.5 + 3e-6 * sums : 0);
}

/// Those that are worth a look, where the rows share their weights.
SmallVector<Outline> outlines_for(const Job& job, const Machine& machine, int height) {
  if (height <= 32) return {{4, 1, job.is_gathered() ? 4 : 3, 256}};
  if (height <= 64) return {{4, 1, 3, 128}};
  if (job.is_gathered() || !machine.has_warpgroups()) return {{4, 2, 2, 64}};
  return {{8, 1, 1, 128}, {12, 1, 1, 128}, {8, 2, 1, 128}};
}

Tiling best_tiling(const Job& job, const Machine& machine) {
  const int height = height_for(job);
  const int64_t most_splits =
      job.is_gathered() ? 1 : std::clamp(job.first().k / kMinSplitDepth, int64_t{1}, kMaxSplits);
  Tiling best;
  for (Outline outline : outlines_for(job, machine, height)) {
    // On a card with little shared memory, fewer blocks have more of it.
    std::optional<Kind> kind = fit(job, machine, outline, height);
    while (!kind && --outline.resident > 0) kind = fit(job, machine, outline, height);
    if (!kind) kind = fit(job, machine, {4, 1, 1, 64}, height);
    for (int64_t splits = 1; kind && splits <= most_splits; ++splits) {
      const double microseconds = estimate(job, machine, *kind, splits);
      if (microseconds < best.microseconds) best = {*kind, splits, microseconds};
    }
  }
  return best;
}

}  // namespace

RowTiles::RowTiles(const Job& job, int64_t height) {
  const Problem& p = job.first();
  const int64_t apart = p.batch * ceil_div(p.m, height);
  const int64_t together = p.batch * p.m / height + p.matrices;
  are_grouped = job.is_gathered() && together < apart && p.matrices <= kMaxComparisons / p.batch;
  count = are_grouped ? together : apart;
}

bool can_tile(const Job& job) {
  const Problem& p = job.first();
  // Lines are whole vectors, and 32 bits count those of x.
  return is_half(p.dtype) && job.has_whole_lines && p.k * job.bits() % 128 == 0 &&
         p.batch * p.m <= std::numeric_limits<int32_t>::max() / (p.k / 8);
}

Choice choose_tiles(const Job& job, const Machine& machine) {
  const Tiling tiling = best_tiling(job, machine);
  const TileShape& shape = tiling.kind.shape;
  const RowTiles rows(job, shape.height);
  const int64_t columns = job.blocks_of(shape.lines());
  const int64_t k = job.first().k;
  const int64_t depth = round_up(ceil_div(k, tiling.splits), kSplitMultiple);
  Choice choice{.kind = tiling.kind,
                .grid = {.blocks_x = checked_blocks(rows.count * columns),
                         .blocks_y = static_cast<uint32_t>(ceil_div(k, depth)),
                         .threads_x = static_cast<uint32_t>(tiling.kind.tile_threads()),
                         .shared_bytes = static_cast<uint32_t>(
                             shape.shared_bytes(job.bits(), job.arrays() - 1))},
                .parameters = job.parameters(shape.lines()),
                .groups = rows.are_grouped ? rows.count : 0};
  Parameters& parameters = choice.parameters;
  parameters.group_height = shape.height;
  parameters.row_tiles = static_cast<uint32_t>(rows.count);
  parameters.column_tiles = static_cast<uint32_t>(columns);
  parameters.band = static_cast<uint32_t>(job.is_gathered() ? 1 : std::min(rows.count, kBand));
  parameters.split_depth = static_cast<uint32_t>(depth);
  parameters.splits = choice.grid.blocks_y;
  return choice;
}

}  // namespace mlx_like::cuda::projection
