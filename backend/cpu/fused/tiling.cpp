#include "backend/cpu/fused/tiling.h"

#include <algorithm>
#include <cstdlib>

#include "backend/cpu/threads/thread_pool.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cpu {
namespace {

/// A line this long gets a tile to itself, where it is read in place and its broadcasts are free.
constexpr int64_t kLongLine = 256;
/// Rows shorter than this cannot fill a vector's lanes, so their neighbours do.
constexpr int64_t kShortRow = 32;
/// The side of a tile through which an operand is transposed.
constexpr int64_t kTransposedSide = 32;
/// Rows that are swept several times go in small groups, which may stay in the cache in between.
constexpr int64_t kRevisitedRows = 128;

void add_axes(Grid& grid, const FusedStep& step, const Arguments& arguments, int first, int last) {
  for (int axis = last; axis-- > first;) {
    const int64_t extent = arguments[step.extents[axis]];
    if (extent == 1) continue;
    grid.cuts.push_back({axis, extent});
    grid.point_count *= extent;
  }
  grid.tile_count = grid.point_count;
}

void set_step(Grid& grid, Grid::Cut& cut, int64_t step) {
  cut.step = std::min(step, cut.extent);
  cut.count = cut.step == cut.extent ? 1 : ceil_div(cut.extent, cut.step);
  grid.tile_size = grid.tile_count = 1;
  for (const Grid::Cut& each : grid.cuts) {
    grid.tile_size *= each.step;
    grid.tile_count *= each.count;
  }
}

/// Grows the tiles from the innermost axis outwards.
void fill(Grid& grid, int64_t capacity) {
  for (Grid::Cut& cut : grid.cuts) {
    set_step(grid, cut, capacity * cut.step / grid.tile_size);
    if (cut.step < cut.extent || cut.step >= kLongLine) break;
  }
}

/// The operands' say on which of two axes runs along memory.
struct Layouts {
  const LoopProgram& loop_program;
  const FusedStep& step;
  const Arguments& arguments;

  /// The operands in which `axis` has the smaller stride. Those that broadcast do not count.
  int preferring(int axis, int other) const {
    int count = 0;
    for (const uint32_t slot : loop_program.streamed_operands) {
      const Access& access = step.operands[slot];
      const int64_t stride = std::abs(arguments[access.strides[axis]]);
      if (stride != 0 && stride < std::abs(arguments[access.strides[other]])) ++count;
    }
    return count;
  }
};

/// Gives tiles some depth along the axis on which a transposed operand is closest in memory.
void allow_for_transposes(Grid& grid, const Layouts& layouts) {
  size_t closest = 0;
  for (size_t i = 1; i < grid.cuts.size(); ++i) {
    const int axis = grid.cuts[i].axis;
    if (layouts.preferring(axis, grid.cuts[0].axis) > 0 &&
        layouts.preferring(axis, grid.cuts[closest].axis) > 0) {
      closest = i;
    }
  }
  if (closest != 0) set_step(grid, grid.cuts[closest], kTransposedSide);
}

}  // namespace

Tile nest(const Tile& inner, const Tile& outer) {
  Tile product = inner;
  product.spans.append(outer.spans.begin(), outer.spans.end());
  product.size *= outer.size;
  return product;
}

Tile Grid::tile(int64_t number) const {
  Tile result;
  int64_t stride = 1;
  for (const Cut& cut : cuts) {
    const int64_t outer = number < cut.count ? 0 : number / cut.count;
    const int64_t start = (number - outer * cut.count) * cut.step;
    const int64_t extent = std::min(cut.step, cut.extent - start);
    result.spans.push_back({cut.axis, start, extent});
    result.size *= extent;
    result.position += start * stride;
    stride *= cut.extent;
    number = outer;
  }
  return result;
}

Tiling::Tiling(const LoopProgram& loop_program, const FusedStep& step, const Arguments& arguments) {
  const int rank = step.program->rank;
  const int kept_rank = rank - step.program->reduced_rank;
  add_axes(rows, step, arguments, 0, kept_rank);
  add_axes(pieces, step, arguments, kept_rank, rank);
  const Layouts layouts{loop_program, step, arguments};
  const int64_t capacity = loop_program.tile_capacity;

  if (pieces.cuts.empty()) {
    allow_for_transposes(rows, layouts);
    fill(rows, capacity);
    return;
  }
  if (!rows.cuts.empty()) {
    const int kept = rows.cuts[0].axis;
    const int reduced = pieces.cuts[0].axis;
    if (layouts.preferring(kept, reduced) > layouts.preferring(reduced, kept)) {
      across_rows = true;
      fill(rows, loop_program.sweep_count > 1 ? kRevisitedRows : capacity);
      fill(pieces, rows.tile_size >= kLongLine ? 1 : capacity / rows.tile_size);
      return;
    }
    across_rows = pieces.point_count < kShortRow;
  }
  fill(pieces, capacity);
  fill(rows, pieces.tile_size >= kLongLine ? 1 : capacity / pieces.tile_size);
}

}  // namespace mlx_like::cpu
