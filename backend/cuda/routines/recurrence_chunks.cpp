#include "backend/cuda/routines/recurrence_chunks.h"

#include <algorithm>
#include <numeric>

#include "backend/cuda/driver/device.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

constexpr int kWarpRows = 16;
constexpr int kMostWarps = 4;

/// The sizes of the parts of the scratch. The gradients have two of the states and four of the
/// updates.
struct Sizes {
  explicit Sizes(const RecurrenceRun& run)
      : chunks(run.batch() * run.heads() * ceil_div(run.length(), kChunkLength)),
        factors(chunks * sizeof(ChunkFactors)),
        states(chunks * run.options.key_width * run.options.value_width * sizeof(bfloat16_t)),
        updates(element_count(run.result().shape) * sizeof(bfloat16_t)) {}

  int64_t chunks;
  size_t factors, states, updates;
};

ChunkGradientsParameters gradients_parameters(const RecurrenceRun& run,
                                              const ChunkParameters& chunked) {
  const Sizes sizes(run);
  std::byte* const states = reinterpret_cast<std::byte*>(chunked.factors) + sizes.factors;
  std::byte* const updates = states + 2 * sizes.states;
  const auto part = [&](size_t i) {
    return token_rows(run.cotangent(RecurrenceRun::kValues), updates + i * sizes.updates);
  };
  return {.chunked = chunked,
          .of = cotangents_of(run),
          .updates = {part(0), part(1)},
          .of_updates = {part(2), part(3)},
          .states = reinterpret_cast<StatePart*>(states),
          .of_states = reinterpret_cast<StatePart*>(states + sizes.states)};
}

}  // namespace

bool ChunkedRecurrence::takes(const Gpu& gpu, const RoutineStep& step, const Arguments& arguments) {
  const auto options = options_from<RecurrenceOptions>(step.options);
  const RoutineStep::Operand& values = step.inputs[RecurrenceRun::kValues];
  // It rounds the state for each product, and float16 has too small a range for that.
  return values.dtype == bfloat16 && arguments[values.shape[1]] >= kLeastLength &&
         !options.decays_by_channel && options.key_width % 16 == 0 &&
         options.value_width % kWarpRows == 0 &&
         (step.routine == Routine::recurrence ||
          chunk_gradients_bytes(options.key_width, options.value_width) <=
              gpu.shared_bytes_per_block());
}

size_t ChunkedRecurrence::scratch_bytes(const RoutineRun& routine) {
  const Sizes sizes{RecurrenceRun(routine)};
  const bool is_forward = routine.step.routine == Routine::recurrence;
  return sizes.factors + (is_forward ? 0 : 2 * sizes.states + 4 * sizes.updates);
}

ChunkedRecurrence::ChunkedRecurrence(Gpu& gpu, int multiprocessors, const RoutineStep& step)
    : multiprocessors_(multiprocessors) {
  const auto options = options_from<RecurrenceOptions>(step.options);
  warps_ = std::gcd(options.value_width / kWarpRows, kMostWarps);
  const uint32_t stage_bytes = chunk_stage_bytes(options.key_width, warps_ * kWarpRows);
  const uint32_t stages = 3 * stage_bytes <= gpu.shared_bytes_per_block() ? 3 : 2;
  shared_bytes_ = stages * stage_bytes;
  lone_bytes_ = std::max(shared_bytes_, gpu.shared_bytes_per_multiprocessor() / 2);

  const auto find = [&](std::string_view file, int warps, const char* parameters,
                        const char* body) {
    KernelText text =
        recurrence_text(step, file, concat("kWarps = ", warps, ", kStages = ", stages));
    text.bounds = concat(warps * kWarpSize, ", 1");
    text.parameters = parameters;
    text.body = body;
    return Kernel::find(gpu, text.source());
  };
  factoring_ = find("chunk_factors.cuh", kMostWarps, "ChunkParameters",
                    "  recurrence::ChunkFactoring<Form>(p).run();\n");
  if (step.routine == Routine::recurrence) {
    sweep_ =
        find("chunks.cuh", warps_, "ChunkParameters", "  recurrence::Chunks<Form>(p).run();\n");
    return;
  }
  sweep_ = find("chunks.cuh", warps_, "ChunkGradientsParameters",
                "  recurrence::Chunks<Form, true> chunks(p.chunked);\n"
                "  blockIdx.y == 0 ? chunks.go_backwards(p) : chunks.keep_states(p);\n");
  gradients_ = find("chunk_gradients.cuh", kChunkGradientsWarps, "ChunkGradientsParameters",
                    "  recurrence::ChunkGradients<Form>(p).run();\n");
}

void ChunkedRecurrence::launch(const Launch& launch, const RecurrenceRun& run) const {
  const ChunkParameters chunked{
      .recurrence = parameters_of(run),
      .factors = reinterpret_cast<ChunkFactors*>(launch.arguments.scratch),
      .batch = run.batch(),
      .chunks = ceil_div(run.length(), kChunkLength)};
  const int64_t chunks = Sizes(run).chunks;
  factoring_->launch_with(launch,
                          {.blocks_x = checked_blocks(ceil_div(chunks, kMostWarps)),
                           .threads_x = kMostWarps * kWarpSize},
                          chunked);
  const int64_t warps = run.batch() * run.heads() * (run.options.value_width / kWarpRows);
  Grid grid{.blocks_x = checked_blocks(warps / warps_),
            .blocks_y = gradients_ ? 2U : 1U,
            .threads_x = static_cast<uint32_t>(warps_ * kWarpSize),
            .shared_bytes = shared_bytes_};
  // Blocks that start while the kernel before still runs would crowd where it first makes room.
  if (int64_t{grid.blocks_x} * grid.blocks_y <= multiprocessors_) grid.shared_bytes = lone_bytes_;
  if (!gradients_) return sweep_->launch_with(launch, grid, chunked);

  const ChunkGradientsParameters parameters = gradients_parameters(run, chunked);
  sweep_->launch_with(launch, grid, parameters);
  gradients_->launch_with(
      launch,
      {.blocks_x = checked_blocks(chunks),
       .threads_x = kChunkGradientsWarps * kWarpSize,
       .shared_bytes = chunk_gradients_bytes(run.options.key_width, run.options.value_width)},
      parameters);
}

}  // namespace mlx_like::cuda
