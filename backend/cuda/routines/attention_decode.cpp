#include <algorithm>
#include <array>
#include <bit>
#include <string>

#include "backend/cuda/driver/device.h"
#include "backend/cuda/jit/binding.h"
#include "backend/cuda/jit/format_text.h"
#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/launch/size_watch.h"
#include "backend/cuda/routines/attention_kernel.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

constexpr uint32_t kMaxCluster = 8;
/// Parts take a second kernel. That pays beyond two or three steps of a team, or beyond so many if
/// most multiprocessors have work without them.
constexpr int64_t kStepsOfABusyCard = 12;
/// With more, merging them takes longer than they save.
constexpr int64_t kMaxParts = 144;

/// Whether the values are the very memory of the keys, on every run.
bool has_keys_for_values(const RoutineStep& step) {
  const auto options = options_from<AttentionOptions>(step.options);
  const Access& keys = step.inputs[1].access;
  const Access& values = step.inputs[2].access;
  return options.key_format.is_dense() && options.value_format.is_dense() &&
         options.width == options.value_width && keys.buffer == values.buffer &&
         keys.offset == values.offset && keys.strides == values.strides;
}

/// It is the same for any number of keys.
class DecodeForm : public AttentionForm {
 public:
  explicit DecodeForm(const RoutineStep& routine)
      : AttentionForm{.warps = 8},
        routine_(routine),
        options_(options_from<AttentionOptions>(routine.options)) {
    const unsigned width = std::max(options_.width, options_.value_width);
    if (is_float()) {
      // A lane loads 32 codes at once if their bits are odd.
      const bool has_long_runs = (options_.key_format.bits | options_.value_format.bits) % 2 != 0;
      rows = has_long_runs ? 1 : width > 256 ? 2 : 4;
      step = width <= 64 ? 16 : width <= 128 ? 8 : 4;
      return;
    }
    slices_ = static_cast<int>(std::bit_ceil((width + kSliceWidth - 1) / kSliceWidth));
    values_are_keys_ = slices_ > 1 && has_keys_for_values(routine);
    rows = slices_ > 2 ? 16 : 8;
    step = 16;
    residents = slices_ > 2 || values_are_keys_ ? 1 : 2;
  }

  int teams() const { return warps / slices_; }

  /// These count floats.
  int64_t partial_size() const { return options_.value_width + kPartialExtras; }
  /// A block's shared memory for its teams, while they sweep and afterwards.
  int64_t own_size(int64_t own_rows) const {
    return std::max(sweep_size(), own_rows * teams() * partial_size());
  }
  int64_t inbox_size(int64_t own_rows, int64_t blocks) const {
    return blocks == 1 ? 0 : round_up(own_rows, blocks) * partial_size();
  }

  std::string source(uint32_t blocks_in_cluster) const {
    const Dtype dtype = routine_.inputs[0].dtype;
    AttentionForm form = *this;
    form.cluster = static_cast<int>(blocks_in_cluster);
    KernelText text = form.text(routine_, "DecodeParameters");
    text.header = "attention/decode.cuh";
    // clang-format off
    text.declarations += concat(
        "struct DecodeForm : Form {\n"
        "  using Keys = ", format_type(options_.key_format, dtype), ";\n"
        "  using Values = ", format_type(options_.value_format, dtype), ";\n"
        "  static constexpr int kSlices = ", slices_, ";\n"
        "  static constexpr bool kValuesAreKeys = ", values_are_keys_ ? "true" : "false", ";\n"
        "};\n");
    // clang-format on
    text.early = "  attention::Decoder<DecodeForm> decoder(p);\n";
    text.body = "  decoder.run();\n";
    return text.source();
  }

 private:
  bool is_float() const { return routine_.inputs[0].dtype == float32; }

  /// See kernels/attention/sweeps.cuh.
  int64_t sweep_size() const {
    if (is_float()) return 0;
    const auto stage_size = [&](int width, WeightFormat format) {
      const int bits = format.is_dense() ? 16 : format.bits;
      return 4 * step * stage_pitch((slices_ == 1 ? width : kSliceWidth) * bits / 128);
    };
    const int of_values =
        values_are_keys_ ? 0 : stage_size(options_.value_width, options_.value_format);
    const int of_scores = slices_ == 1 ? 0 : 2 * rows * step;
    return int64_t{warps} *
           (stage_size(options_.width, options_.key_format) + of_values + of_scores);
  }

  const RoutineStep& routine_;
  const AttentionOptions options_;
  int slices_ = 1;
  bool values_are_keys_ = false;
};

GroupRows groups_of(const StoredRows& stored) {
  if (stored.format.is_dense()) return {};
  return {rows_of(*stored.scales), rows_of(*stored.biases)};
}

/// A part of a device may have too few multiprocessors side by side for a cluster.
uint32_t largest_cluster(const Target& target, const DecodeForm& form) {
  const bool is_whole = target.multiprocessors == target.gpu.multiprocessor_count();
  const int64_t size = form.own_size(form.rows) + form.inbox_size(form.rows, kMaxCluster);
  const bool fits = size * sizeof(float) < target.gpu.shared_bytes_per_block();
  return target.gpu.compute_capability() >= 90 && is_whole && fits ? kMaxCluster : 1;
}

/// The blocks that a multiprocessor has both registers and shared memory for.
int residents_of(const Gpu& gpu, const DecodeForm& form) {
  const size_t bytes = form.own_size(form.rows) * sizeof(float);
  return form.residents * bytes < gpu.shared_bytes_per_multiprocessor() ? form.residents : 1;
}

class DecodeLauncher final : public Launcher {
 public:
  DecodeLauncher(const Target& target, const RoutineStep& step)
      : gpu_(target.gpu),
        multiprocessors_(target.multiprocessors),
        step_(step),
        form_(step),
        residents_(residents_of(gpu_, form_)),
        largest_cluster_(largest_cluster(target, form_)) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const Division division = divide(arguments);
    if (division.parts == 1) return 0;
    return division.result_rows * division.parts * form_.partial_size() * sizeof(float);
  }

  /// The kernels for few keys and for many, so that a growing cache never waits for the compiler.
  void warm(const Arguments& arguments) override {
    sweep_for(cluster_for(extent(arguments, 1, 0) * extent(arguments, 1, 1)));
    sweep_for(1);
    if (merge_) return;
    KernelText text = AttentionForm{.warps = kMergingWarps}.text(step_, "DecodeParameters");
    text.header = "attention/partials.cuh";
    text.body = "  attention::merge_parts<Form>(p);\n";
    merge_ = Kernel::find(gpu_, text.source());
  }

  void speculate(const Arguments& /*arguments*/) override {
    for (uint32_t cluster = 1; cluster <= largest_cluster_; cluster *= 2)
      Kernel::speculate(gpu_, form_.source(cluster));
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    if (!merge_) warm(launch.arguments);
    const RoutineRun routine(step_, launch.arguments);
    const AttentionRun run(routine);
    const Division division = divide(launch.arguments);
    if (sizes_.sees_first_change(run.batch())) speculate(launch.arguments);
    const int64_t rows = std::min<int64_t>(division.rows, form_.rows);
    const int64_t sharers = division.parts * division.cluster;
    const int64_t row_blocks = ceil_div(division.rows, form_.rows);
    const DecodeParameters parameters{
        .attention = parameters_of(run),
        .key_groups = groups_of(run.stored_keys()),
        .value_groups = groups_of(run.stored_values()),
        .partials =
            division.parts == 1 ? nullptr : reinterpret_cast<float*>(launch.arguments.scratch),
        .sharers = axis_of(sharers),
        .row_blocks = axis_of(row_blocks),
        .key_heads = axis_of(run.key_heads()),
        .group = axis_of(run.heads() / run.key_heads()),
        .inbox = form_.own_size(rows)};
    const int64_t shared_size = parameters.inbox + form_.inbox_size(rows, division.cluster);
    const Grid grid{
        .blocks_x = checked_blocks(run.batch() * run.key_heads() * row_blocks * sharers),
        .threads_x = form_.threads(),
        .shared_bytes = static_cast<uint32_t>(shared_size * sizeof(float)),
        .blocks_in_cluster = division.cluster};
    sweep_for(division.cluster).launch_with(launch, grid, parameters);
    if (division.parts > 1) {
      const int64_t pieces = ceil_div(run.options.value_width, kMergedColumns);
      merge_->launch_with(launch,
                          {.blocks_x = checked_blocks(division.result_rows),
                           .blocks_y = static_cast<uint32_t>(pieces),
                           .threads_x = kMergingWarps * kWarpSize},
                          parameters);
    }
    return false;
  }

 private:
  /// The blocks that share a key head's keys are a cluster, or else parts. The other number is 1.
  struct Division {
    int64_t result_rows;
    /// Of one key head.
    int64_t rows;
    int64_t parts;
    uint32_t cluster;
  };

  int64_t extent(const Arguments& arguments, size_t input, size_t axis) const {
    return arguments[step_.inputs[input].shape[axis]];
  }

  /// Clusters cannot fill every multiprocessor, which matters if each has room for one block.
  uint32_t cluster_for(int64_t sequences) const {
    const int usable = residents_ == 1 ? multiprocessors_ * 7 / 8 : multiprocessors_;
    const uint64_t spare = usable / std::bit_ceil(static_cast<uint64_t>(sequences));
    return std::bit_floor(std::clamp(static_cast<uint32_t>(spare), 1U, largest_cluster_));
  }

  /// The number of parts changes only where the number of keys doubles.
  Division divide(const Arguments& arguments) const {
    const int64_t length = extent(arguments, 0, 2);
    const int64_t sequences = extent(arguments, 1, 0) * extent(arguments, 1, 1);
    const int64_t rows = extent(arguments, 0, 1) / extent(arguments, 1, 1) * length;
    const uint32_t cluster = cluster_for(sequences);
    const int64_t seen = std::min(extent(arguments, 1, 2), arguments[step_.parameters[1]] + length);
    const int64_t steps = ceil_div(seen, int64_t{form_.teams()} * form_.step);
    const int64_t row_blocks = sequences * ceil_div(rows, form_.rows);
    const int64_t room = int64_t{residents_} * multiprocessors_ / row_blocks;
    const bool is_busy = 2 * row_blocks * cluster > multiprocessors_;
    const int64_t few = is_busy ? kStepsOfABusyCard : residents_ + 1;
    if (steps <= few * cluster || room <= cluster) return {sequences * rows, rows, 1, cluster};
    const auto wanted = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(steps)));
    return {sequences * rows, rows, std::min({room, wanted, kMaxParts}), 1};
  }

  Kernel& sweep_for(uint32_t cluster) {
    std::shared_ptr<Kernel>& kernel = sweeps_[std::countr_zero(cluster)];
    if (!kernel) kernel = Kernel::find(gpu_, form_.source(cluster));
    return *kernel;
  }

  Gpu& gpu_;
  const int multiprocessors_;
  const RoutineStep& step_;
  const DecodeForm form_;
  const int residents_;
  const uint32_t largest_cluster_;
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
