#include <algorithm>

#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/routines/attention_kernel.h"

namespace mlx_like::cuda {
namespace {

/// What decides a form, and how much shared memory it takes.
struct Features {
  explicit Features(const RoutineStep& step)
      : options(options_from<AttentionOptions>(step.options)),
        is_float(step.inputs[0].dtype == float32),
        widest(std::max(options.width, options.value_width)) {}

  /// As warp::Tile lays them out.
  uint32_t row_bytes(int width) const {
    return (is_float ? 4 * width : (width + 15) / 16 * 32) + 16;
  }
  uint32_t key_bytes() const { return row_bytes(options.width); }
  uint32_t pair_bytes() const { return key_bytes() + row_bytes(options.value_width); }

  AttentionOptions options;
  bool is_float;
  int widest;
};

/// The more rows a warp has, the less it reads from shared memory, as long as its sums and scores
/// fit its registers.
AttentionForm forward_form(const Features& features) {
  if (features.is_float) {
    if (features.widest <= 64) return {.rows = 32, .step = 32};
    return {.rows = 16, .step = features.widest <= 128 ? 32 : 16};
  }
  if (features.options.mask != AttentionOptions::Mask::none && features.widest <= 128) {
    return {.rows = 16, .step = 64};
  }
  if (features.widest <= 128) return {.rows = 32, .step = features.widest <= 96 ? 64 : 32};
  return {.rows = 16, .step = features.widest <= 192 ? 64 : 32};
}

AttentionForm gradients_form(const Features& features) {
  const bool is_narrow = features.options.width + features.options.value_width <= 128;
  if (features.is_float) return {.warps = is_narrow ? 4 : 2, .step = is_narrow ? 32 : 16};
  return {.step = is_narrow ? 64 : 32};
}

uint32_t blocks_for(const AttentionForm& form, int64_t sequences, int64_t length) {
  return checked_blocks(sequences * divide_up(length, int64_t{form.warps} * form.rows));
}

class TiledLauncher final : public Launcher {
 public:
  TiledLauncher(Gpu& gpu, const RoutineStep& step)
      : gpu_(gpu), step_(step), features_(step), form_(forward_form(features_)) {}

  void warm(const Arguments& /*arguments*/) override {
    if (kernel_) return;
    KernelText text = form_.text(step_, "AttentionParameters");
    text.header = "attention_tiles.cuh";
    text.body = "  attention::attend_by_tiles<Form>(p);\n";
    kernel_ = Kernel::find(gpu_, text.source());
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    warm(launch.arguments);
    const RoutineRun routine(step_, launch.arguments);
    const AttentionRun run(routine);
    kernel_->launch_with(launch,
                         {.blocks_x = blocks_for(form_, run.batch() * run.heads(), run.length()),
                          .threads_x = form_.threads(),
                          .shared_bytes = form_.warps * form_.rows * features_.key_bytes() +
                                          form_.step * features_.pair_bytes()},
                         parameters_of(run));
    return false;
  }

 private:
  Gpu& gpu_;
  const RoutineStep& step_;
  const Features features_;
  const AttentionForm form_;
  std::shared_ptr<Kernel> kernel_;
};

HeadRows rows_by_position(const Tensor& tensor) {
  return {tensor.data, tensor.strides[0], tensor.strides[2], tensor.strides[1]};
}

class GradientsLauncher final : public Launcher {
 public:
  GradientsLauncher(Gpu& gpu, const RoutineStep& step)
      : gpu_(gpu), step_(step), features_(step), form_(gradients_form(features_)) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const SmallVector<Param>& shape = step_.inputs[0].shape;
    return arguments[shape[0]] * arguments[shape[1]] * arguments[shape[2]] * sizeof(QuerySummary);
  }

  void warm(const Arguments& /*arguments*/) override {
    if (for_queries_) return;
    KernelText text = form_.text(step_, "AttentionGradientsParameters");
    text.header = "attention_gradients.cuh";
    text.body = "  attention::query_gradients<Form>(p);\n";
    for_queries_ = Kernel::find(gpu_, text.source());
    text.body = "  attention::key_gradients<Form>(p);\n";
    for_keys_ = Kernel::find(gpu_, text.source());
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    warm(launch.arguments);
    const RoutineRun routine(step_, launch.arguments);
    const AttentionRun run(routine);
    const AttentionGradientsParameters parameters{
        .attention = parameters_of(run),
        .result = rows_by_position(run.result()),
        .cotangent = rows_by_position(run.result_cotangent()),
        .summaries = reinterpret_cast<QuerySummary*>(launch.arguments.scratch),
        .query_cotangent = run.query_cotangent().data,
        .key_cotangent = run.key_cotangent().data,
        .value_cotangent = run.value_cotangent().data};
    Grid grid{.blocks_x = blocks_for(form_, run.batch() * run.heads(), run.length()),
              .threads_x = form_.threads(),
              .shared_bytes = (form_.warps * form_.rows + 2 * form_.step) * features_.pair_bytes()};
    for_queries_->launch_with(launch, grid, parameters);
    grid.blocks_x = blocks_for(form_, run.batch() * run.key_heads(), run.key_count());
    grid.shared_bytes += sizeof(QuerySummary) * 2 * form_.step;
    for_keys_->launch_with(launch, grid, parameters);
    return false;
  }

 private:
  Gpu& gpu_;
  const RoutineStep& step_;
  const Features features_;
  const AttentionForm form_;
  std::shared_ptr<Kernel> for_queries_, for_keys_;
};

}  // namespace

std::unique_ptr<Launcher> make_tiled_launcher(const Target& target, const RoutineStep& step) {
  return std::make_unique<TiledLauncher>(target.gpu, step);
}

std::unique_ptr<Launcher> make_tiled_gradients_launcher(const Target& target,
                                                        const RoutineStep& step) {
  return std::make_unique<GradientsLauncher>(target.gpu, step);
}

}  // namespace mlx_like::cuda
