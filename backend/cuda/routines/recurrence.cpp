#include "backend/cuda/routines/recurrence.h"

#include <optional>

#include "backend/cuda/driver/device.h"
#include "backend/cuda/jit/kernel.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

/// The chunked form: one kernel for what needs no state, and one that goes through the chunks.
class ChunkedKernels {
 public:
  /// It rounds the state for each product, and float16 has too small a range for that.
  static bool takes(const RoutineStep& step) {
    const auto options = options_from<RecurrenceOptions>(step.options);
    return step.outputs[0].dtype == bfloat16 && !options.decays_by_channel &&
           options.key_width % 16 == 0 && options.value_width % kWarpRows == 0;
  }

  static size_t scratch_bytes(const RecurrenceRun& run) {
    return run.batch() * run.heads() * ceil_div(run.length(), kChunkLength) * sizeof(ChunkFactors);
  }

  ChunkedKernels(Gpu& gpu, const RoutineStep& step) {
    const auto options = options_from<RecurrenceOptions>(step.options);
    while (options.value_width % (warps_ * kWarpRows) != 0) warps_ /= 2;
    const uint32_t stage_bytes = chunk_stage_bytes(options.key_width, warps_ * kWarpRows);
    const uint32_t stages = 3 * stage_bytes <= gpu.shared_bytes_per_block() ? 3 : 2;
    shared_bytes_ = stages * stage_bytes;

    KernelText text = recurrence_text(step, "chunk_factors.cuh", concat("kWarps = ", kMostWarps));
    text.bounds = concat(kMostWarps * kWarpSize);
    text.parameters = "ChunkParameters";
    text.body = "  recurrence::ChunkFactoring<Form>(p).run();\n";
    factoring_ = Kernel::find(gpu, text.source());

    text = recurrence_text(step, "chunks.cuh", concat("kWarps = ", warps_, ", kStages = ", stages));
    text.bounds = concat(warps_ * kWarpSize, ", 1");
    text.parameters = "ChunkParameters";
    text.body = "  recurrence::Chunks<Form>(p).run();\n";
    sweep_ = Kernel::find(gpu, text.source());
  }

  void launch(const Launch& launch, const RecurrenceRun& run) const {
    const ChunkParameters parameters{
        .recurrence = parameters_of(run),
        .factors = reinterpret_cast<ChunkFactors*>(launch.arguments.scratch),
        .batch = run.batch(),
        .chunks = ceil_div(run.length(), kChunkLength)};
    const int64_t states = run.batch() * run.heads();
    factoring_->launch_with(
        launch,
        {.blocks_x = checked_blocks(ceil_div(states * parameters.chunks, kMostWarps)),
         .threads_x = kMostWarps * kWarpSize},
        parameters);
    sweep_->launch_with(
        launch,
        {.blocks_x = checked_blocks(states * (run.options.value_width / kWarpRows / warps_)),
         .threads_x = static_cast<uint32_t>(warps_ * kWarpSize),
         .shared_bytes = shared_bytes_},
        parameters);
  }

 private:
  static constexpr int kWarpRows = 16;
  static constexpr int kMostWarps = 4;

  int warps_ = kMostWarps;
  uint32_t shared_bytes_ = 0;
  std::shared_ptr<Kernel> factoring_, sweep_;
};

/// The kernel that goes token by token.
class RowKernel {
 public:
  RowKernel(Gpu& gpu, const RoutineStep& step, int most_tokens)
      : form_(LineForm::of_rows(step, most_tokens)) {
    KernelText text = form_.text(step, "rows.cuh");
    text.parameters = "RecurrenceParameters";
    text.early = "  recurrence::Rows<Form> rows(p);\n  rows.prefetch_state();\n";
    text.body = "  rows.run();\n";
    kernel_ = Kernel::find(gpu, text.source());
  }

  void launch(const Launch& launch, const RecurrenceRun& run) const {
    kernel_->launch_with(launch, form_.grid(run.batch() * run.heads()), parameters_of(run));
  }

 private:
  const LineForm form_;
  std::shared_ptr<Kernel> kernel_;
};

class RecurrenceLauncher final : public Launcher {
 public:
  RecurrenceLauncher(const Target& target, const RoutineStep& step)
      : gpu_(target.gpu), step_(step) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    if (!is_chunked(arguments)) return 0;
    const RoutineRun routine(step_, arguments);
    return ChunkedKernels::scratch_bytes(RecurrenceRun(routine));
  }

  void warm(const Arguments& arguments) override {
    if (is_chunked(arguments)) {
      if (!chunked_) chunked_.emplace(gpu_, step_);
    } else if (std::optional<RowKernel>& kernel = row_kernel(arguments); !kernel) {
      kernel.emplace(gpu_, step_, length(arguments) < kFewTokens ? 1 : LineForm::kRowTokens);
    }
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    warm(launch.arguments);
    const RoutineRun routine(step_, launch.arguments);
    const RecurrenceRun run(routine);
    if (is_chunked(launch.arguments)) {
      chunked_.value().launch(launch, run);
    } else {
      row_kernel(launch.arguments).value().launch(launch, run);
    }
    return false;
  }

 private:
  /// Fewer go one at a time, with all of float32's precision.
  static constexpr int64_t kFewTokens = 8;

  int64_t length(const Arguments& arguments) const { return arguments[step_.outputs[0].shape[1]]; }

  bool is_chunked(const Arguments& arguments) const {
    return length(arguments) >= kFewTokens && ChunkedKernels::takes(step_);
  }

  std::optional<RowKernel>& row_kernel(const Arguments& arguments) {
    return length(arguments) < kFewTokens ? for_few_ : for_many_;
  }

  Gpu& gpu_;
  const RoutineStep& step_;
  std::optional<RowKernel> for_few_, for_many_;
  std::optional<ChunkedKernels> chunked_;
};

}  // namespace

std::unique_ptr<Launcher> make_recurrence_launcher(const Target& target, const RoutineStep& step) {
  return std::make_unique<RecurrenceLauncher>(target, step);
}

}  // namespace mlx_like::cuda
