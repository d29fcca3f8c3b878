#include <algorithm>
#include <bit>

#include "backend/cuda/driver/device.h"
#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/routines/attention_kernel.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

constexpr int kMaxCluster = 8;
/// A second kernel costs about as much as this many steps of a warp, each of which waits for
/// memory.
constexpr int64_t kStepsWithoutParts = 2;
constexpr int64_t kMaxParts = 64;

/// It is the same for any number of keys.
AttentionForm form_for(const Target& target, const RoutineStep& step) {
  const auto options = options_from<AttentionOptions>(step.options);
  const int width = std::max(options.width, options.value_width);
  AttentionForm form{.warps = 8, .rows = 8, .step = 16, .residents = width <= 128 ? 2 : 1};
  if (step.inputs[0].dtype == float32) {
    form.rows = 4;
    form.step = width <= 64 ? 16 : width <= 128 ? 8 : 4;
    form.residents = 1;
  }
  // A part of a device may have too few multiprocessors side by side for a cluster.
  if (target.gpu.compute_capability() >= 90 &&
      target.multiprocessors == target.gpu.multiprocessor_count()) {
    const int spare = std::clamp(target.multiprocessors / options.sequences, 1, kMaxCluster);
    form.cluster = static_cast<int>(std::bit_floor(static_cast<uint32_t>(spare)));
  }
  return form;
}

class DecodeLauncher final : public Launcher {
 public:
  DecodeLauncher(const Target& target, const RoutineStep& step)
      : gpu_(target.gpu),
        multiprocessors_(target.multiprocessors),
        step_(step),
        form_(form_for(target, step)),
        partial_bytes_((options_from<AttentionOptions>(step.options).value_width + kPartialExtras) *
                       sizeof(float)) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const Division division = divide(arguments);
    return division.parts == 1 ? 0 : division.result_rows * division.parts * partial_bytes_;
  }

  /// Both kernels at once, so that a growing cache never waits for the compiler.
  void warm(const Arguments& /*arguments*/) override {
    if (sweep_) return;
    KernelText text = form_.text(step_, "DecodeParameters");
    text.header = "attention/decode.cuh";
    text.early = "  attention::Decoder<Form> decoder(p);\n";
    text.body = "  decoder.run();\n";
    sweep_ = Kernel::find(gpu_, text.source());
    text = AttentionForm{.warps = 8}.text(step_, "DecodeParameters");
    text.header = "attention/decode.cuh";
    text.body = "  attention::merge_parts<Form>(p);\n";
    merge_ = Kernel::find(gpu_, text.source());
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    warm(launch.arguments);
    const RoutineRun routine(step_, launch.arguments);
    const AttentionRun run(routine);
    const Division division = divide(launch.arguments);
    const DecodeParameters parameters{
        .attention = parameters_of(run),
        .partials =
            division.parts == 1 ? nullptr : reinterpret_cast<float*>(launch.arguments.scratch),
        .parts = static_cast<int32_t>(division.parts),
        .row_blocks = static_cast<int32_t>(ceil_div(division.rows, form_.rows))};
    const int64_t rows = std::min<int64_t>(division.rows, form_.rows);
    const int64_t inbox = form_.cluster == 1 ? 0 : round_up(rows, form_.cluster);
    sweep_->launch_with(
        launch,
        {.blocks_x = checked_blocks(division.blocks_per_part * division.parts),
         .threads_x = form_.threads(),
         .shared_bytes = static_cast<uint32_t>((rows * form_.warps + inbox) * partial_bytes_)},
        parameters);
    if (division.parts > 1) {
      merge_->launch_with(launch,
                          {.blocks_x = checked_blocks(division.result_rows),
                           .threads_x = static_cast<uint32_t>(run.options.value_width)},
                          parameters);
    }
    return false;
  }

 private:
  struct Division {
    int64_t result_rows;
    /// Of one key head.
    int64_t rows;
    int64_t blocks_per_part;
    int64_t parts;
  };

  /// The number of parts changes only where the number of keys doubles.
  Division divide(const Arguments& arguments) const {
    const auto extent = [&](size_t input, size_t axis) {
      return arguments[step_.inputs[input].shape[axis]];
    };
    const int64_t sequences = extent(1, 0) * extent(1, 1);
    const int64_t rows = extent(0, 1) / extent(1, 1) * extent(0, 2);
    const int64_t blocks = sequences * ceil_div(rows, form_.rows) * form_.cluster;
    const int64_t seen = std::min(extent(1, 2), arguments[step_.parameters[1]] + extent(0, 2));
    const int64_t steps = ceil_div(seen, int64_t{form_.cluster} * form_.warps * form_.step);
    int64_t parts = 1;
    if (steps > kStepsWithoutParts) {
      const int64_t room = std::clamp<int64_t>(3 * multiprocessors_ / (2 * blocks), 1, kMaxParts);
      parts = std::min(room, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(steps))));
    }
    return {sequences * rows, rows, blocks, parts};
  }

  Gpu& gpu_;
  const int multiprocessors_;
  const RoutineStep& step_;
  const AttentionForm form_;
  const size_t partial_bytes_;
  std::shared_ptr<Kernel> sweep_, merge_;
};

}  // namespace

std::unique_ptr<Launcher> make_decode_launcher(const Target& target, const RoutineStep& step) {
  return std::make_unique<DecodeLauncher>(target, step);
}

}  // namespace mlx_like::cuda
