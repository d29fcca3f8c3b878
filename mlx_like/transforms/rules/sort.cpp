#include "mlx_like/runtime/routines/sort.h"

#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/sorting.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/transforms/rules/rules.h"

namespace mlx_like {
namespace {

bool gives_values(const RoutineUse& use) {
  return options_from<SortOptions>(use.options).result == SortResult::values;
}

Tangents sort_vjp(const RoutineUse& use, const std::vector<array>& /*outputs*/,
                  const Tangents& cotangents, const std::vector<bool>& /*wanted*/) {
  if (!gives_values(use)) return Tangents(use.inputs.size());
  const array ranks = argsort(argsort(use.inputs[0].value, -1), -1);
  return {take_along_axis(cotangents[0].value(), ranks, -1)};
}

Tangents sort_jvp(const RoutineUse& use, const std::vector<array>& /*outputs*/,
                  const Tangents& tangents) {
  if (!gives_values(use)) return Tangents(1);
  return {take_along_axis(tangents[0].value(), argsort(use.inputs[0].value, -1), -1)};
}

std::vector<array> sort_vmap(const RoutineUse& use, const std::vector<array>& inputs,
                             const std::vector<bool>& mapped) {
  const int64_t count = inputs[mapped[0] ? 0 : 1].shape(0);
  // One sorted vector serves values of any shape, so it is not repeated.
  const bool shares_vector = !mapped[0] && inputs[0].ndim() == 1;
  RoutineUse batch = use;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Shape shape = inputs[i].shape();
    if (!mapped[i] && !shares_vector) shape.insert(shape.begin(), count);
    batch.inputs[i].value = broadcast_to(inputs[i], shape);
  }
  batch.outputs[0].shape = batch.inputs.back().value.shape();
  return batch.apply({});
}

}  // namespace

const RoutineRules kSortRules{sort_vjp, sort_jvp, sort_vmap};

}  // namespace mlx_like
