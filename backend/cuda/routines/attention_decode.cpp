#include <algorithm>
#include <array>
#include <bit>
#include <string>

#include "backend/cuda/driver/device.h"
#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/launch/size_watch.h"
#include "backend/cuda/routines/attention_kernel.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

constexpr uint32_t kMaxCluster = 8;
/// A second kernel costs about as much as this many steps of a warp, each of which waits for
/// memory.
constexpr int64_t kStepsWithoutParts = 2;
constexpr int64_t kMaxParts = 64;

/// It is the same for any number of keys.
AttentionForm form_for(const RoutineStep& step) {
  const auto options = options_from<AttentionOptions>(step.options);
  const int width = std::max(options.width, options.value_width);
  AttentionForm form{.warps = 8, .rows = 8, .step = 16, .residents = width <= 128 ? 2 : 1};
  if (step.inputs[0].dtype == float32) {
    form.rows = 4;
    form.step = width <= 64 ? 16 : width <= 128 ? 8 : 4;
    form.residents = 1;
  }
  return form;
}

/// A part of a device may have too few multiprocessors side by side for a cluster.
uint32_t largest_cluster(const Target& target) {
  const bool is_whole = target.multiprocessors == target.gpu.multiprocessor_count();
  return target.gpu.compute_capability() >= 90 && is_whole ? kMaxCluster : 1;
}

class DecodeLauncher final : public Launcher {
 public:
  DecodeLauncher(const Target& target, const RoutineStep& step)
      : gpu_(target.gpu),
        multiprocessors_(target.multiprocessors),
        step_(step),
        form_(form_for(step)),
        largest_cluster_(largest_cluster(target)),
        partial_bytes_((options_from<AttentionOptions>(step.options).value_width + kPartialExtras) *
                       sizeof(float)) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const Division division = divide(arguments);
    return division.parts == 1 ? 0 : division.result_rows * division.parts * partial_bytes_;
  }

  /// Both kernels at once, so that a growing cache never waits for the compiler.
  void warm(const Arguments& arguments) override {
    sweep_for(divide(arguments).cluster);
    if (merge_) return;
    KernelText text = AttentionForm{.warps = 8}.text(step_, "DecodeParameters");
    text.header = "attention/decode.cuh";
    text.body = "  attention::merge_parts<Form>(p);\n";
    merge_ = Kernel::find(gpu_, text.source());
  }

  void speculate(const Arguments& /*arguments*/) override {
    for (uint32_t cluster = 1; cluster <= largest_cluster_; cluster *= 2)
      Kernel::speculate(gpu_, sweep_source(cluster));
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    if (!merge_) warm(launch.arguments);
    const RoutineRun routine(step_, launch.arguments);
    const AttentionRun run(routine);
    const Division division = divide(launch.arguments);
    if (sizes_.sees_first_change(run.batch())) speculate(launch.arguments);
    const DecodeParameters parameters{
        .attention = parameters_of(run),
        .partials =
            division.parts == 1 ? nullptr : reinterpret_cast<float*>(launch.arguments.scratch),
        .parts = static_cast<int32_t>(division.parts),
        .row_blocks = static_cast<int32_t>(ceil_div(division.rows, form_.rows))};
    const int64_t rows = std::min<int64_t>(division.rows, form_.rows);
    const int64_t inbox = division.cluster == 1 ? 0 : round_up(rows, division.cluster);
    const Grid grid{
        .blocks_x = checked_blocks(division.blocks_per_part * division.parts),
        .threads_x = form_.threads(),
        .shared_bytes = static_cast<uint32_t>((rows * form_.warps + inbox) * partial_bytes_),
        .blocks_in_cluster = division.cluster};
    sweep_for(division.cluster).launch_with(launch, grid, parameters);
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
    uint32_t cluster;
  };

  /// The number of parts changes only where the number of keys doubles.
  Division divide(const Arguments& arguments) const {
    const auto extent = [&](size_t input, size_t axis) {
      return arguments[step_.inputs[input].shape[axis]];
    };
    const int64_t sequences = extent(1, 0) * extent(1, 1);
    const int64_t rows = extent(0, 1) / extent(1, 1) * extent(0, 2);
    const uint64_t spare = multiprocessors_ / std::bit_ceil(static_cast<uint64_t>(sequences));
    const uint32_t cluster =
        std::bit_floor(std::clamp(static_cast<uint32_t>(spare), 1U, largest_cluster_));
    const int64_t blocks = sequences * ceil_div(rows, form_.rows) * cluster;
    const int64_t seen = std::min(extent(1, 2), arguments[step_.parameters[1]] + extent(0, 2));
    const int64_t steps = ceil_div(seen, int64_t{cluster} * form_.warps * form_.step);
    int64_t parts = 1;
    if (steps > kStepsWithoutParts) {
      const int64_t room = std::clamp<int64_t>(3 * multiprocessors_ / (2 * blocks), 1, kMaxParts);
      parts = std::min(room, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(steps))));
    }
    return {sequences * rows, rows, blocks, parts, cluster};
  }

  std::string sweep_source(uint32_t cluster) const {
    AttentionForm form = form_;
    form.cluster = static_cast<int>(cluster);
    KernelText text = form.text(step_, "DecodeParameters");
    text.header = "attention/decode.cuh";
    text.early = "  attention::Decoder<Form> decoder(p);\n";
    text.body = "  decoder.run();\n";
    return text.source();
  }

  Kernel& sweep_for(uint32_t cluster) {
    std::shared_ptr<Kernel>& kernel = sweeps_[std::countr_zero(cluster)];
    if (!kernel) kernel = Kernel::find(gpu_, sweep_source(cluster));
    return *kernel;
  }

  Gpu& gpu_;
  const int multiprocessors_;
  const RoutineStep& step_;
  const AttentionForm form_;
  const uint32_t largest_cluster_;
  const size_t partial_bytes_;
  /// By the logarithm of the cluster's size.
  std::array<std::shared_ptr<Kernel>, std::bit_width(kMaxCluster)> sweeps_;
  std::shared_ptr<Kernel> merge_;
  SizeWatch sizes_;
};

}  // namespace

std::unique_ptr<Launcher> make_decode_launcher(const Target& target, const RoutineStep& step) {
  return std::make_unique<DecodeLauncher>(target, step);
}

}  // namespace mlx_like::cuda
