#include "backend/cuda/routines/recurrence.h"

#include "backend/cuda/routines/recurrence_launcher.h"

namespace mlx_like::cuda {
namespace {

class RowKernels {
 public:
  RowKernels(Gpu& gpu, const RoutineStep& step)
      : gpu_(gpu),
        step_(step),
        for_few_{LineForm::of_rows(step, 1)},
        for_many_{LineForm::of_rows(step, LineForm::kRowTokens)} {}

  static size_t scratch_bytes(const RecurrenceRun& /*run*/) { return 0; }

  void warm(int64_t length) {
    auto& [form, kernel] = member_for(length);
    if (kernel) return;
    KernelText text = form.text(step_, "rows.cuh");
    text.parameters = "RecurrenceParameters";
    text.early = "  recurrence::Rows<Form> rows(p);\n  rows.load_state(order);\n";
    text.body = "  rows.run();\n";
    kernel = Kernel::find(gpu_, text.source());
  }

  void launch(const Launch& launch, const RecurrenceRun& run) {
    const auto& [form, kernel] = member_for(run.length());
    RecurrenceParameters parameters = parameters_of(run);
    parameters.is_state_settled =
        launch.is_settled(step_.inputs[RecurrenceRun::kState].access) ? 1 : 0;
    kernel->launch_with(launch, form.grid(run.batch() * run.heads()), parameters);
  }

 private:
  /// Fewer are not worth a stage of several.
  static constexpr int64_t kFewTokens = 8;

  struct Member {
    LineForm form;
    std::shared_ptr<Kernel> kernel = nullptr;
  };

  Member& member_for(int64_t length) { return length < kFewTokens ? for_few_ : for_many_; }

  Gpu& gpu_;
  const RoutineStep& step_;
  Member for_few_, for_many_;
};

}  // namespace

std::unique_ptr<Launcher> make_recurrence_launcher(const Target& target, const RoutineStep& step) {
  return std::make_unique<RecurrenceLauncher<RowKernels>>(target, step);
}

}  // namespace mlx_like::cuda
