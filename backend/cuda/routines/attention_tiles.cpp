#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/routines/attention_tiling.h"

namespace mlx_like::cuda {
namespace {

class TiledLauncher final : public Launcher {
 public:
  TiledLauncher(Gpu& gpu, const RoutineStep& step)
      : gpu_(gpu), step_(step), tiling_(gpu, step, AttentionTiling::Pass::result) {}

  void warm(const Arguments& /*arguments*/) override {
    if (!kernel_) kernel_ = Kernel::find(gpu_, tiling_.source());
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    warm(launch.arguments);
    const RoutineRun routine(step_, launch.arguments);
    const AttentionRun run(routine);
    kernel_->launch_with(launch, tiling_.grid(run), parameters_of(run));
    return false;
  }

 private:
  Gpu& gpu_;
  const RoutineStep& step_;
  const AttentionTiling tiling_;
  std::shared_ptr<Kernel> kernel_;
};

HeadRows rows_by_position(const Tensor& tensor) {
  return {tensor.data, tensor.strides[0], tensor.strides[2], tensor.strides[1]};
}

class GradientsLauncher final : public Launcher {
 public:
  GradientsLauncher(Gpu& gpu, const RoutineStep& step)
      : gpu_(gpu),
        step_(step),
        by_queries_(gpu, step, AttentionTiling::Pass::query_gradients),
        by_keys_(gpu, step, AttentionTiling::Pass::key_gradients) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const SmallVector<Param>& shape = step_.inputs[0].shape;
    return arguments[shape[0]] * arguments[shape[1]] * arguments[shape[2]] * sizeof(QuerySummary);
  }

  void warm(const Arguments& /*arguments*/) override {
    if (for_queries_) return;
    for_queries_ = Kernel::find(gpu_, by_queries_.source());
    for_keys_ = Kernel::find(gpu_, by_keys_.source());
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
    for_queries_->launch_with(launch, by_queries_.grid(run), parameters);
    for_keys_->launch_with(launch, by_keys_.grid(run), parameters);
    return false;
  }

 private:
  Gpu& gpu_;
  const RoutineStep& step_;
  const AttentionTiling by_queries_, by_keys_;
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
