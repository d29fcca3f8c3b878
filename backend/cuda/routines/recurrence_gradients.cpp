#include "backend/cuda/routines/recurrence_launcher.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

using enum RecurrenceRun::Operand;

/// Token by token, in three sweeps: the rows go forwards for the updates and backwards for their
/// cotangents, and then the columns give the rest.
class LineKernels {
 public:
  LineKernels(Gpu& gpu, const RoutineStep& step)
      : gpu_(gpu),
        step_(step),
        options_(options_from<RecurrenceOptions>(step.options)),
        rows_(LineForm::of_rows(step, LineForm::kRowTokens)),
        columns_(options_.key_width, options_.value_width, kColumnTokens) {}

  void warm(int64_t /*length*/) {
    if (sums_) return;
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
    const KernelText sums{.header = "recurrence/row_sums.cuh",
                          .bounds = concat(kSumWarps * kWarpSize),
                          .parameters = "RowSumsParameters",
                          .body = "  recurrence::sum_rows(p);\n"};
    sums_ = Kernel::find(gpu_, sums.source());
  }

  /// The kept states, the updates, and the terms of the rates' cotangents and of the decays'.
  size_t scratch_bytes(const RecurrenceRun& run) const {
    const int64_t row =
        2 * options_.value_width + (options_.decays_by_channel ? 0 : options_.key_width);
    return (kept_floats(run) + element_count(run.input(kRates).shape) * row) * sizeof(float);
  }

  void launch(const Launch& launch, const RecurrenceRun& run) const {
    const int64_t rows = element_count(run.input(kRates).shape);
    auto* const kept = reinterpret_cast<float*>(launch.arguments.scratch);
    float* const updates = kept + kept_floats(run);
    float* const rate_terms = updates + rows * options_.value_width;
    float* const decay_terms = rate_terms + rows * options_.value_width;
    RecurrenceGradientsParameters parameters{.recurrence = parameters_of(run),
                                             .of = cotangents_of(run),
                                             .updates = token_rows(run.cotangent(kValues), updates),
                                             .kept_states = kept};
    parameters.of.rates = token_rows(run.cotangent(kValues), rate_terms);
    if (!options_.decays_by_channel) {
      parameters.of.decays = token_rows(run.cotangent(kKeys), decay_terms);
    }
    const int64_t states = run.batch() * run.heads();
    if (forwards_) forwards_->launch_with(launch, rows_.grid(states), parameters);
    backwards_->launch_with(launch, rows_.grid(states), parameters);
    by_columns_->launch_with(launch, columns_.grid(states), parameters);

    const auto add_up = [&](const float* terms, int64_t width, const Tensor& sums) {
      sums_->launch_with(
          launch,
          {.blocks_x = checked_blocks(ceil_div(rows, kSumWarps)),
           .threads_x = kSumWarps * kWarpSize},
          RowSumsParameters{terms, reinterpret_cast<float*>(sums.data), rows, width});
    };
    add_up(rate_terms, options_.value_width, run.cotangent(kRates));
    if (!options_.decays_by_channel)
      add_up(decay_terms, options_.key_width, run.cotangent(kDecays));
  }

 private:
  /// A thread holds its part of the state for each of them.
  static constexpr int kColumnTokens = 8;
  static constexpr int kSumWarps = 8;

  int64_t kept_floats(const RecurrenceRun& run) const {
    const int64_t spans = ceil_div(run.length(), int64_t{kStagesPerSpan} * columns_.tokens);
    return run.batch() * run.heads() * (spans + kStagesPerSpan) * columns_.padded_size();
  }

  Gpu& gpu_;
  const RoutineStep& step_;
  const RecurrenceOptions options_;
  const LineForm rows_, columns_;
  std::shared_ptr<Kernel> forwards_, backwards_, by_columns_, sums_;
};

}  // namespace

std::unique_ptr<Launcher> make_recurrence_gradients_launcher(const Target& target,
                                                             const RoutineStep& step) {
  return std::make_unique<RecurrenceLauncher<LineKernels>>(target, step);
}

}  // namespace mlx_like::cuda
