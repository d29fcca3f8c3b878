#include "backend/cpu/fused/fused.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "backend/cpu/fused/interpreter.h"
#include "backend/cpu/fused/tiling.h"
#include "backend/cpu/threads/thread_pool.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cpu {
namespace {

/// The least work that repays handing it to another thread: some 20 µs.
constexpr double kTaskCost = 1 << 18;
/// Enough that a thread which starts late or runs slowly holds the others up for little time.
constexpr int64_t kTasksPerThread = 8;
/// Exit waits for the running tasks, so one takes at most so many times the least work.
constexpr double kLongestTask = 1 << 12;
constexpr double kMostTasks = 1 << 16;

/// Several threads share each row: they reduce a part each, and then the parts are merged.
void run_in_parts(const Launch& launch, int64_t pieces_per_part) {
  const int64_t row_tiles = launch.tiling.rows.tile_count;
  const int64_t piece_count = launch.tiling.pieces.tile_count;
  const int64_t parts = ceil_div(piece_count, pieces_per_part);
  const size_t bytes = launch.partial_bytes();
  const auto partials = std::make_unique_for_overwrite<std::byte[]>(row_tiles * parts * bytes);
  parallel_for(row_tiles * parts, 1, [&](int64_t first_task, int64_t last_task) {
    Interpreter interpreter(launch);
    for (int64_t task = first_task; task < last_task; ++task) {
      const int64_t first = task % parts * pieces_per_part;
      interpreter.run_part(task / parts, first, std::min(first + pieces_per_part, piece_count),
                           partials.get() + task * bytes);
    }
  });
  Interpreter interpreter(launch);
  for (int64_t tile = 0; tile < row_tiles; ++tile) {
    interpreter.finish_parts(tile, partials.get() + tile * parts * bytes, parts);
  }
}

int64_t task_count(const LoopProgram& loop_program, const Tiling& tiling) {
  const auto as_double = [](int64_t count) { return static_cast<double>(count); };
  const double row_cost =
      as_double(loop_program.cost_per_row) +
      as_double(loop_program.cost_per_element) * as_double(tiling.pieces.point_count);
  const double tasks = row_cost * as_double(tiling.rows.point_count) / kTaskCost;
  if (tasks < 2) return 1;
  const double enough = std::max(as_double(kTasksPerThread * thread_count()),
                                 std::min(tasks / kLongestTask, kMostTasks));
  return static_cast<int64_t>(std::min(tasks, enough));
}

InPlace in_place_parts(const LoopProgram& loop_program, const FusedStep& step,
                       const Arguments& arguments) {
  const std::vector<Operation>& operations = loop_program.operations;
  InPlace parts;
  for (const ValueId store_id : loop_program.stores) {
    const Operation& store = operations[store_id];
    const uint32_t target = step.operands[store.slot].buffer;
    for (const ValueId load_id : loop_program.loads) {
      const Operation& load = operations[load_id];
      const uint32_t source = step.operands[load.slot].buffer;
      if (source == target || arguments.buffers[source] != arguments.buffers[target]) continue;
      parts.is_on = true;
      // The operation that makes the stored value may write it straight to memory.
      if (load.last_use >= store.inputs[0]) parts.copied_loads.push_back(load.slot);
    }
  }
  return parts;
}

}  // namespace

FusedKernel::FusedKernel(const Program& program)
    : loop_program_(lower(program, loops_, /*keep_values=*/false)) {
  if (loop_program_.sweep_count > 1) for_short_rows_ = lower(program, loops_, /*keep_values=*/true);
}

void FusedKernel::run(const FusedStep& step, const Arguments& arguments) const {
  const Tiling tiling(loop_program_, step, arguments);
  const LoopProgram& loop_program =
      for_short_rows_ && tiling.pieces.tile_count == 1 ? *for_short_rows_ : loop_program_;
  const Launch launch{loop_program,
                      loops_,
                      step,
                      arguments,
                      tiling,
                      {loop_program, step, arguments, tiling},
                      in_place_parts(loop_program, step, arguments)};
  const int64_t row_tiles = tiling.rows.tile_count;
  const int64_t tasks = task_count(loop_program, tiling);

  const bool can_split_rows =
      loop_program.sweep_count == 1 && !loop_program.stages[0].sweep.empty();
  if (can_split_rows && tasks > row_tiles) {
    const uint64_t share = ceil_div(tiling.pieces.tile_count, ceil_div(tasks, row_tiles));
    run_in_parts(launch, static_cast<int64_t>(std::bit_floor(share)));
    return;
  }
  parallel_for(row_tiles, ceil_div(row_tiles, tasks), [&launch](int64_t first, int64_t last) {
    Interpreter interpreter(launch);
    for (int64_t tile = first; tile < last; ++tile) interpreter.run_rows(tile);
    if (launch.writes_past_caches()) finish_writes();
  });
}

}  // namespace mlx_like::cpu
