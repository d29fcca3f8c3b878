#include "backend/cuda/routines/projection/tiling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include "mlx_like/base/integers.h"

namespace mlx_like::cuda::projection {
namespace {

/// Grouping compares every index with every matrix's number.
constexpr int64_t kMaxComparisons = int64_t{1} << 28;
/// Tall tiles unpack each weight for twice as many rows as the highest others.
constexpr int kTallHeight = 256;
constexpr int64_t kMaxHeight = kMaxGatheredHeight;
constexpr int kMaxStages = 8;
/// The tiles of so many rows run side by side.
constexpr int64_t kBandRows = 2048;
/// A part of k is a multiple of every group size.
constexpr int64_t kSplitMultiple = 128;
constexpr int64_t kMinSplitDepth = 512;
constexpr int64_t kMaxSplits = 16;

/// A block's warps and slabs, how many blocks share a multiprocessor, and the deepest stage.
struct Outline {
  int warps, slabs, resident, depth;
  bool uses_warpgroups = false;
  bool is_tall = false;
};

/// Whether two blocks of the greatest height would not share a multiprocessor. One matrix with
/// rings of scales then has too few warps at work.
bool is_cramped(const Job& job, const Machine& machine) {
  return machine.card.shared_bytes_per_multiprocessor < 128 << 10 && !job.is_gathered() &&
         !job.lies_along_n && job.first().m > kMaxHeight / 2;
}

int height_for(const Job& job, const Machine& machine) {
  if (is_cramped(job, machine)) return kMaxHeight / 2;
  const Problem& p = job.first();
  // Some matrices get several times their share of the rows.
  const int64_t busy = job.is_gathered() ? 3 * p.batch * p.m / p.matrices : 0;
  const int64_t even = ceil_div(p.m, ceil_div(p.m, kMaxHeight));
  const int64_t rows = std::min(std::max(even, busy), kMaxHeight);
  return static_cast<int>(round_up(rows, int64_t{rows <= 16 ? 8 : 32}));
}

TileWeights weights_of(const Job& job) {
  const WeightFormat format = job.first().options.format;
  return {job.bits(), format.is_dense() ? 1 : format.group_size, job.arrays() - 1,
          !job.lies_along_n};
}

/// A line starts at a multiple of k, and a part of it at a multiple of the stages' depth.
int scale_run(const Job& job, const TileShape& shape) {
  const TileWeights& weights = shape.weights;
  if (!weights.along_k || weights.scale_arrays == 0) return 1;
  const auto aligned = static_cast<int>(std::gcd(job.first().k, int64_t{shape.depth}));
  return std::clamp(aligned / weights.group_size, 1, 8 / weights.scale_arrays);
}

/// Nothing, if two stages do not fit the shared memory.
std::optional<Kind> fit(const Job& job, const Machine& machine, Outline outline, int height) {
  const TileWeights weights = weights_of(job);
  const int room = static_cast<int>(
      std::min(machine.card.shared_bytes_per_block,
               machine.card.shared_bytes_per_multiprocessor / outline.resident - 1024));
  // A row of a stage is whole vectors. With many rows, three stages are worth more than deep ones.
  const int least_depth = weights.along_k && weights.bits % 2 != 0 ? 128 : 64;
  TileShape shape{outline.warps,        outline.slabs, height, std::max(outline.depth, least_depth),
                  height <= 32 ? 2 : 3, weights};
  shape.is_mapped = outline.uses_warpgroups && !job.is_gathered() && height > 32;
  if (outline.is_tall) {
    shape.height = kTallHeight;
    shape.cluster = job.blocks_of(shape.lines()) % 2 == 0 && machine.multiprocessors > 1 ? 2 : 1;
    shape.has_outbox = true;
  }
  while (shape.depth > least_depth && shape.shared_bytes() > room) shape.depth /= 2;
  // A ring of scales serves copies that are up to two of its vectors ahead.
  const bool has_rings = weights.along_k && weights.scale_arrays > 0;
  const int ahead =
      has_rings ? 32 / weights.scale_arrays * weights.group_size / shape.depth : kMaxStages;
  shape.stages = std::min(kMaxStages, 1 + ahead);
  while (shape.stages >= 2 && shape.shared_bytes() > room) --shape.stages;
  if (shape.stages < 2) return {};
  shape.weights.scale_run = scale_run(job, shape);
  return Kind{.family = Family::tiles,
              .resident = outline.resident,
              .shape = shape,
              .uses_warpgroups = outline.uses_warpgroups};
}

/// Of one of so many parts of k.
int64_t split_depth(const Job& job, const TileShape& shape, int64_t splits) {
  return round_up(ceil_div(job.first().k, splits), std::max<int64_t>(kSplitMultiple, shape.depth));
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
  // Gathered tiles are unequal, so they make no waves.
  const double share = static_cast<double>(tiles * splits) / machine.multiprocessors;
  const double each = job.is_gathered() ? std::max(share, 1.0) : std::ceil(share);
  const auto depth = static_cast<double>(split_depth(job, shape, splits));
  // A multiprocessor with few warps leaves much of its time unused.
  const double warps = std::min<double>(each, kind.resident) * shape.warps;
  const double busy = warps * shape.slabs / (warps * shape.slabs + (shape.height <= 64 ? 6 : 2));
  // Warpgroups are faster, but take longer to start.
  const double pace = kind.uses_warpgroups ? 0.255e-6 : 0.31e-6;
  const double work = pace * shape.lines() * (shape.height + 32) * depth / busy;
  const auto sums =
      static_cast<double>(splits * tiles * shape.lines() * std::min<int64_t>(p.m, shape.height));
  // Narrow tiles read x more often, which decides between equals.
  const double reading =
      2e-6 * static_cast<double>(tiles * shape.height * p.k) / machine.multiprocessors;
  const double ending = shape.has_outbox ? 1 : 4;
  return each * work + reading + (kind.uses_warpgroups ? 2.5 : 0) +
         ending * (job.is_gathered() ? each / kind.resident : std::ceil(each / kind.resident)) +
         (splits > 1 ? 2.5 + 3e-6 * sums : 0);
}

/// On the same scale. The epilogue is a kernel of its own then.
double estimate_with_library(const Job& job, const Machine& machine) {
  double work = 0;
  for (const Problem& p : job.products) {
    const auto weights = static_cast<double>(p.n * p.k);
    work += weights * (95e-6 + 0.365e-6 * static_cast<double>(p.m));
  }
  if (job.has_epilogue) work += 120e-6 * static_cast<double>(job.first().m * job.first().n);
  return work / machine.multiprocessors + 5.0 * static_cast<double>(job.products.size());
}

/// The few rows of an expert make short blocks, of which many must hide each other's start.
int resident_for_few_rows(const Job& job, const Machine& machine, int height) {
  if (!job.is_gathered()) return 3;
  const bool has_room = machine.card.shared_bytes_per_multiprocessor >= 228 << 10;
  if (!has_room || job.bits() > 4 || height > 16) return 4;
  return height == 8 ? 6 : 5;
}

/// Wider codes leave room for too few stages. An outbox holds halves.
bool can_be_tall(const Job& job) {
  return !job.is_gathered() && job.bits() == 4 && job.first().out_dtype == job.first().dtype;
}

/// Those that are worth a look. Warpgroups take as long for 8 rows as for 32. Along n, two slabs
/// share their scales, and make each row of a stage whole vectors.
SmallVector<Outline> outlines_for(const Job& job, const Machine& machine, int height) {
  const bool has_warpgroups = machine.has_warpgroups();
  if (is_cramped(job, machine)) return {{4, 1, 2, 128}};
  if (height > 64) {
    if (!has_warpgroups) return {{4, 2, 2, 64}};
    SmallVector<Outline> outlines;
    if (!job.lies_along_n) outlines = {{8, 1, 1, 128, true}, {12, 1, 1, 128, true}};
    outlines.push_back({8, 2, 1, 128, true});
    if (can_be_tall(job)) outlines.push_back({8, 1, 1, 64, true, true});
    return outlines;
  }
  if (job.lies_along_n)
    return {height > 32 ? Outline{4, 2, 2, 128, has_warpgroups} : Outline{4, 2, 3, 128}};
  const Outline narrow = height > 32
                             ? Outline{4, 1, 3, 128, has_warpgroups}
                             : Outline{4, 1, resident_for_few_rows(job, machine, height), 256};
  if (height < 32 || job.is_gathered() || !has_warpgroups) return {narrow};
  return {narrow, {12, 1, 1, 256, true}};
}

Tiling best_tiling(const Job& job, const Machine& machine) {
  const int height = height_for(job, machine);
  const int64_t most_splits =
      job.is_gathered() ? 1 : std::clamp(job.first().k / kMinSplitDepth, int64_t{1}, kMaxSplits);
  Tiling best;
  for (Outline outline : outlines_for(job, machine, height)) {
    // On a card with little shared memory, fewer blocks have more of it.
    std::optional<Kind> kind = fit(job, machine, outline, height);
    while (!kind && --outline.resident > 0) kind = fit(job, machine, outline, height);
    if (!kind) kind = fit(job, machine, {4, job.lies_along_n ? 2 : 1, 1, 64}, height);
    for (int64_t splits = 1; kind && splits <= (outline.is_tall ? 1 : most_splits); ++splits) {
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
  const auto has_whole_rows = [&](const Problem& each) {
    return (job.has_whole_lines ? each.k : each.k_stride) * job.bits() % 128 == 0;
  };
  // The rows of a stage are whole vectors, and 32 bits count those of x.
  return is_half(p.dtype) && (job.has_whole_lines || (job.lies_along_n && !job.is_pair)) &&
         std::ranges::all_of(job.products, has_whole_rows) &&
         p.batch * p.m <= std::numeric_limits<int32_t>::max() / (p.k / 8);
}

bool are_tiles_faster(const Job& job, const Machine& machine) {
  if (!machine.has_warpgroups()) return job.first().m <= 128;
  if (job.first().m <= (job.lies_along_n ? 256 : 1024)) return true;
  if (!can_be_tall(job)) return false;
  // In long products, what unpacking costs is power, and so the clock's rate.
  const double factor = (job.lies_along_n ? 1.15 : 1.04) * (job.arrays() == 2 ? 1.05 : 1);
  return factor * best_tiling(job, machine).microseconds < estimate_with_library(job, machine);
}

Choice choose_tiles(const Job& job, const Machine& machine) {
  const Tiling tiling = best_tiling(job, machine);
  const TileShape& shape = tiling.kind.shape;
  const RowTiles rows(job, shape.height);
  const int64_t columns = job.blocks_of(shape.lines());
  const int64_t depth = split_depth(job, shape, tiling.splits);
  const int64_t splits = ceil_div(job.first().k, depth);
  uint32_t blocks = checked_blocks(rows.count * columns);
  // A block of warpgroups goes on to further tiles.
  if (tiling.kind.uses_warpgroups && splits == 1) {
    const int usable = machine.multiprocessors / shape.cluster * shape.cluster;
    blocks = std::min<uint32_t>(blocks, usable * tiling.kind.resident);
  }
  Choice choice{.kind = tiling.kind,
                .grid = {.blocks_x = blocks,
                         .blocks_y = static_cast<uint32_t>(splits),
                         .threads_x = static_cast<uint32_t>(tiling.kind.tile_threads()),
                         .shared_bytes = static_cast<uint32_t>(shape.shared_bytes()),
                         .blocks_in_cluster = static_cast<uint32_t>(shape.cluster)},
                .parameters = job.parameters(shape.lines()),
                .groups = rows.are_grouped ? rows.count : 0};
  Parameters& parameters = choice.parameters;
  parameters.group_height = shape.height;
  parameters.row_tiles = static_cast<uint32_t>(rows.count);
  parameters.column_tiles = static_cast<uint32_t>(columns);
  const int64_t band = kBandRows / std::max<int64_t>(shape.height, kMaxHeight);
  parameters.band = static_cast<uint32_t>(std::min(rows.count, band));
  parameters.split_depth = static_cast<uint32_t>(depth);
  parameters.splits = choice.grid.blocks_y;
  return choice;
}

}  // namespace mlx_like::cuda::projection
