#include "mlx_like/runtime/routines/sort.h"

#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/sorting.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/transforms/rules/rules.h"

namespace mlx_like {
namespace {

bool gives_values(const RoutineUse& use) {
  return options_from<SortOptions>(use.options).result == SortResult::values;
}

/// Where a use that gives values takes them from.
array positions_of(const RoutineUse& use) {
  const auto options = options_from<SortOptions>(use.options);
  if (!options.selects()) return argsort(use.inputs[0].value, -1);
  RoutineUse positions = use;
  positions.options = words_of(SortOptions{SortResult::positions, options.part});
  positions.outputs[0].dtype = uint32;
  return positions.apply({})[0];
}

Tangents sort_vjp(const RoutineUse& use, const std::vector<array>& /*outputs*/,
                  const Tangents& cotangents, const std::vector<bool>& /*wanted*/) {
  if (!gives_values(use)) return Tangents(use.inputs.size());
  const array& cotangent = cotangents[0].value();
  if (options_from<SortOptions>(use.options).selects()) {
    const array none = zeros(use.inputs[0].value.shape(), cotangent.dtype());
    return {put_along_axis(none, positions_of(use), cotangent, -1)};
  }
  return {take_along_axis(cotangent, argsort(positions_of(use), -1), -1)};
}

Tangents sort_jvp(const RoutineUse& use, const std::vector<array>& /*outputs*/,
                  const Tangents& tangents) {
  if (!gives_values(use)) return Tangents(1);
  return {take_along_axis(tangents[0].value(), positions_of(use), -1)};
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
  Shape& shape = batch.outputs[0].shape;
  shape.insert(shape.begin(), count);
  return batch.apply({});
}

}  // namespace

const RoutineRules kSortRules{sort_vjp, sort_jvp, sort_vmap};

}  // namespace mlx_like
