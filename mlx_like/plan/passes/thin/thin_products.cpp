#include "mlx_like/plan/passes/thin/thin_products.h"

#include "mlx_like/plan/passes/thin/contractions.h"
#include "mlx_like/plan/passes/thin/expansions.h"
#include "mlx_like/runtime/devices.h"

namespace mlx_like::plan {
namespace {

using thin::Selection;

std::optional<RoutineStep> as_thin(const MatmulStep& step) {
  if (step.dtype != float32 || !step.batch.empty()) return {};
  const Access weights{step.b.buffer, step.b.offset, {step.b.strides[1], step.b.strides[0]}};
  return RoutineStep{Routine::thin_product,
                     words_of(projection::Options{}),
                     {},
                     {{float32, {step.m, step.k}, step.a}, {float32, {step.n, step.k}, weights}},
                     {{float32, {step.m, step.n}, step.out}}};
}

void merge_rows(Symbols& symbols, RoutineStep::Operand& matrix) {
  const Syms& shape = matrix.shape;
  matrix.shape = {symbols.product({shape.begin(), shape.end() - 1}), shape.back()};
  matrix.access.strides = {matrix.shape[1], symbols.one()};
}

std::optional<RoutineStep> as_thin(Symbols& symbols, const RoutineStep& projection) {
  if (projection.routine != Routine::projection || projection.inputs[1].dtype != float32 ||
      thin::selection_of(projection) == Selection::shared) {
    return {};
  }
  RoutineStep step = projection;
  step.routine = Routine::thin_product;
  if (thin::selection_of(step) == Selection::segments) return step;
  merge_rows(symbols, step.inputs[0]);
  merge_rows(symbols, step.outputs[0]);
  // With fewer rows it does not pay to sort them by matrix.
  const Sym rows = step.outputs[0].shape[0];
  if (!symbols.less(symbols.multiply(step.inputs[1].shape[0], symbols.constant(2)), rows) ||
      !symbols.equal(step.inputs[0].shape[0], rows)) {
    return {};
  }
  return step;
}

/// A float32 product in the form of a thin one, with no factor yet.
std::optional<RoutineStep> candidate_of(Symbols& symbols, const DraftStep& draft_step) {
  const Step* const step = std::get_if<Step>(std::get_if<Work>(&draft_step.work));
  if (step == nullptr || !backend_of(draft_step.stream.device).fuses_products()) return {};
  if (const auto* matmul = std::get_if<MatmulStep>(step)) return as_thin(*matmul);
  const auto* routine = std::get_if<RoutineStep>(step);
  return routine != nullptr ? as_thin(symbols, *routine) : std::nullopt;
}

}  // namespace

void use_thin_products(Draft& draft) {
  std::vector<std::pair<size_t, RoutineStep>> candidates;
  for (size_t position = 0; position < draft.steps.size(); ++position) {
    if (auto step = candidate_of(draft.symbols, draft.steps[position]))
      candidates.emplace_back(position, std::move(*step));
  }
  if (candidates.empty()) return;
  const Readers readers(draft);
  Contractor contractor(draft, readers);
  for (auto& [position, step] : candidates) {
    if (contractor.narrow(step) || narrow_expansion(draft, readers, step, position))
      draft.steps[position].work = Work(Step(std::move(step)));
  }
}

}  // namespace mlx_like::plan
