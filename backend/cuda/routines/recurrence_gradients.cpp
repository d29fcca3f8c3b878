// Three sweeps: the rows go forwards for the updates and backwards for their cotangents, and then
// the columns give the rest.
#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/routines/recurrence.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

using enum RecurrenceRun::Operand;

/// A thread holds its part of the state for each of them.
constexpr int kColumnTokens = 8;

class GradientsLauncher final : public Launcher {
 public:
  GradientsLauncher(const Target& target, const RoutineStep& step)
      : gpu_(target.gpu),
        step_(step),
        options_(options_from<RecurrenceOptions>(step.options)),
        rows_(LineForm::of_rows(step, LineForm::kRowTokens)),
        columns_(options_.key_width, options_.value_width, kColumnTokens) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const RoutineRun routine(step_, arguments);
    const RecurrenceRun run(routine);
    return (kept_floats(run) + element_count(run.input(kValues).shape)) * sizeof(float);
  }

  void warm(const Arguments& /*arguments*/) override {
    if (by_columns_) return;
    const auto find = [&](const LineForm& form, std::string_view file, const char* body) {
      KernelText text = form.text(step_, file);
      text.parameters = "RecurrenceGradientsParameters";
      text.body = body;
      return Kernel::find(gpu_, text.source());
    };
    if (options_.corrects) {
      forwards_ = find(rows_, "rows.cuh",
                       "  recurrence::Rows<Form>(p.recurrence).find_updates(p.updates);\n");
    }
    backwards_ =
        find(rows_, "rows.cuh", "  recurrence::Rows<Form>(p.recurrence).go_backwards(p);\n");
    by_columns_ = find(columns_, "columns.cuh",
                       "  __shared__ recurrence::Columns<Form>::Memory memory;\n"
                       "  recurrence::Columns<Form>(p, memory).run();\n");
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    warm(launch.arguments);
    const RoutineRun routine(step_, launch.arguments);
    const RecurrenceRun run(routine);
    RecurrenceGradientsParameters parameters{
        .recurrence = parameters_of(run),
        .of_queries = token_rows(run.cotangent(kQueries)),
        .of_keys = token_rows(run.cotangent(kKeys)),
        .of_values = token_rows(run.cotangent(kValues)),
        .of_decays = token_rows(run.cotangent(kDecays)),
        .of_rates = token_rows(run.cotangent(kRates)),
        .of_state = reinterpret_cast<float*>(run.cotangent(kState).data),
        .updates = token_rows(run.cotangent(kValues)),
        .kept_states = reinterpret_cast<float*>(launch.arguments.scratch)};
    parameters.updates.data = parameters.kept_states + kept_floats(run);
    const int64_t states = run.batch() * run.heads();
    if (forwards_) forwards_->launch_with(launch, rows_.grid(states), parameters);
    backwards_->launch_with(launch, rows_.grid(states), parameters);
    by_columns_->launch_with(launch, columns_.grid(states), parameters);
    return false;
  }

 private:
  int64_t kept_floats(const RecurrenceRun& run) const {
    const int64_t spans = ceil_div(run.length(), int64_t{kStagesPerSpan} * columns_.tokens);
    return run.batch() * run.heads() * (spans + kStagesPerSpan) * columns_.padded_size();
  }

  Gpu& gpu_;
  const RoutineStep& step_;
  const RecurrenceOptions options_;
  const LineForm rows_, columns_;
  std::shared_ptr<Kernel> forwards_, backwards_, by_columns_;
};

}  // namespace

std::unique_ptr<Launcher> make_recurrence_gradients_launcher(const Target& target,
                                                             const RoutineStep& step) {
  return std::make_unique<GradientsLauncher>(target, step);
}

}  // namespace mlx_like::cuda
