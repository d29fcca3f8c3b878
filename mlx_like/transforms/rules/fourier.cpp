#include "mlx_like/runtime/routines/fourier.h"

#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/operators.h"
#include "mlx_like/transforms/rules/rules.h"

namespace mlx_like {
namespace {

/// How many bins of a real signal's whole spectrum each of those that are kept stands for.
array multiplicities(int64_t length) {
  const array bins = nodes::iota(length / 2 + 1, int64, {});
  return where(bins == 0 || bins * 2 == length, array(1.0F), array(2.0F));
}

/// Unscaled, the two directions are each other's adjoints.
Tangents fourier_vjp(const RoutineUse& use, const std::vector<array>& /*outputs*/,
                     const Tangents& cotangents, const std::vector<bool>& /*wanted*/) {
  auto options = options_from<FourierOptions>(use.options);
  options.inverse = !options.inverse;
  const array& input = use.inputs[0].value;
  const auto adjoint = [&](const array& x) {
    return RoutineUse{use.routine, words_of(options), {{x}}, {{input.shape(), input.dtype()}}}
        .apply({})[0];
  };
  const array& g = cotangents[0].value();
  if (!options.real) return {adjoint(g)};
  if (options.inverse) return {adjoint(g * reciprocal(multiplicities(input.shape(-1))))};
  return {adjoint(g) * multiplicities(g.shape(-1))};
}

Tangents fourier_jvp(const RoutineUse& use, const std::vector<array>& /*outputs*/,
                     const Tangents& tangents) {
  RoutineUse linear = use;
  linear.inputs[0].value = tangents[0].value();
  return {linear.apply({})[0]};
}

std::vector<array> fourier_vmap(const RoutineUse& use, const std::vector<array>& inputs,
                                const std::vector<bool>& /*mapped*/) {
  RoutineUse batch = use;
  batch.inputs[0].value = inputs[0];
  Shape& shape = batch.outputs[0].shape;
  shape.insert(shape.begin(), inputs[0].shape(0));
  return batch.apply({});
}

}  // namespace

const RoutineRules kFourierRules{fourier_vjp, fourier_jvp, fourier_vmap};

}  // namespace mlx_like
