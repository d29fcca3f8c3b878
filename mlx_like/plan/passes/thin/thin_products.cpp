#include "mlx_like/plan/passes/thin/thin_products.h"

#include "mlx_like/plan/passes/thin/contractions.h"
#include "mlx_like/plan/passes/thin/expansions.h"
#include "mlx_like/runtime/devices.h"

namespace mlx_like::plan {
namespace {

using Operand = RoutineStep::Operand;
using thin::Selection;

/// A float32 product in the form of a thin one, with no factor yet.
std::optional<RoutineStep> as_thin(Symbols& symbols, const ProductStep& product) {
  const Selection selection = product.options.selection;
  if (product.dtype != float32 || !product.options.format.is_dense() || product.epilogue ||
      selection == Selection::shared || (!product.selector && !product.batch.empty())) {
    return {};
  }
  const ProductStep::Weights& own = product.weights[0];
  Operand x{float32, {product.m, product.k}, product.x};
  Operand weights{float32, {own.n, product.k}, own.values};
  Syms& strides = weights.access.strides;
  std::swap(strides[strides.size() - 2], strides.back());
  Operand out{float32, {product.m, own.n}, own.out};
  if (!product.selector)
    return RoutineStep{Routine::thin_product, words_of(ProductOptions{}), {}, {x, weights}, {out}};

  Operand selector{int64, product.batch, product.selector->indices};
  if (selection == Selection::segments) {
    selector.shape.push_back(symbols.constant(2));
    x.access.strides = row_major(symbols, x.shape).strides;
    out.shape = product.batch;
    for (const Sym extent : {product.m, own.n}) out.shape.push_back(extent);
    out.access.strides = row_major(symbols, out.shape).strides;
  } else {
    const Sym rows = out.shape[0] = symbols.multiply(symbols.product(product.batch), product.m);
    x.shape[0] = symbols.multiply(product.selector->x_matrices, product.m);
    weights.shape.insert(weights.shape.begin(), own.matrices);
    // With fewer rows it does not pay to sort them by matrix.
    if (!symbols.less(symbols.multiply(own.matrices, symbols.constant(2)), rows) ||
        !symbols.equal(x.shape[0], rows)) {
      return {};
    }
  }
  selector.access.strides = row_major(symbols, selector.shape).strides;
  return RoutineStep{
      Routine::thin_product, words_of(product.options), {}, {x, weights, selector}, {out}};
}

std::optional<RoutineStep> candidate_of(Symbols& symbols, const DraftStep& step) {
  const auto* product = std::get_if<ProductStep>(std::get_if<Step>(std::get_if<Work>(&step.work)));
  if (product == nullptr ||
      !backend_of(step.stream.device).product_capabilities().has_thin_products)
    return {};
  return as_thin(symbols, *product);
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
