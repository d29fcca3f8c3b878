#include "backend/cuda/routines/recurrence.h"

#include <optional>

#include "backend/cuda/routines/recurrence_chunks.h"

namespace mlx_like::cuda {
namespace {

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
    return is_chunked(arguments) ? ChunkedRecurrence::scratch_bytes({step_, arguments}) : 0;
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
  /// Fewer are not worth a stage of several.
  static constexpr int64_t kFewTokens = 8;

  int64_t length(const Arguments& arguments) const { return arguments[step_.outputs[0].shape[1]]; }

  bool is_chunked(const Arguments& arguments) const {
    return ChunkedRecurrence::takes(gpu_, step_, arguments);
  }

  std::optional<RowKernel>& row_kernel(const Arguments& arguments) {
    return length(arguments) < kFewTokens ? for_few_ : for_many_;
  }

  Gpu& gpu_;
  const RoutineStep& step_;
  std::optional<RowKernel> for_few_, for_many_;
  std::optional<ChunkedRecurrence> chunked_;
};

}  // namespace

std::unique_ptr<Launcher> make_recurrence_launcher(const Target& target, const RoutineStep& step) {
  return std::make_unique<RecurrenceLauncher>(target, step);
}

}  // namespace mlx_like::cuda
