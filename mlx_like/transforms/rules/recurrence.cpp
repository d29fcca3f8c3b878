// First gradients have a routine of their own. All else differentiates the composition.
#include "mlx_like/ops/nodes/recurrence.h"

#include <algorithm>

#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/reductions.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/transforms/autodiff.h"
#include "mlx_like/transforms/rules/rules.h"

namespace mlx_like {
namespace {

using Arrays = std::vector<array>;

Arrays inputs_of(const RoutineUse& use) {
  Arrays inputs;
  for (const RoutineUse::Input& input : use.inputs) inputs.push_back(input.value);
  return inputs;
}

Arrays with_zeros(const Tangents& tangents, const Arrays& primals) {
  Arrays all;
  for (size_t i = 0; i < primals.size(); ++i) {
    all.push_back(tangents[i].value_or(zeros(primals[i].shape(), primals[i].dtype())));
  }
  return all;
}

Tangents those_wanted(const Arrays& cotangents, const std::vector<bool>& wanted) {
  Tangents results(wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i]) results[i] = cotangents[i];
  }
  return results;
}

/// Either routine in plain ops, as a function of all its inputs.
Function composition_of(const RoutineUse& use) {
  const bool corrects = options_from<RecurrenceOptions>(use.options).corrects;
  const Function forward = [corrects](const Arrays& inputs) {
    return Recurrence::of(inputs, corrects).composed({});
  };
  if (use.routine == Routine::recurrence) return forward;
  return [corrects, forward](const Arrays& inputs) {
    const Arrays cotangents{astype(inputs[RecurrenceRun::kOperandCount], float32), inputs.back()};
    return vjp(forward, Recurrence::of(inputs, corrects).unshared({}).operands(), cotangents)
        .second;
  };
}

Tangents composed_vjp(const RoutineUse& use, const Arrays& outputs, const Tangents& cotangents,
                      const std::vector<bool>& wanted) {
  return those_wanted(
      vjp(composition_of(use), inputs_of(use), with_zeros(cotangents, outputs)).second, wanted);
}

Tangents composed_jvp(const RoutineUse& use, const Arrays& /*outputs*/, const Tangents& tangents) {
  const Arrays inputs = inputs_of(use);
  const Arrays products = jvp(composition_of(use), inputs, with_zeros(tangents, inputs)).second;
  return {products.begin(), products.end()};
}

/// Sums a cotangent over the heads that share an element of the input.
array summed_for(const array& input, array cotangent) {
  if (input.shape(2) != cotangent.shape(2)) {
    cotangent = sum(unflatten(cotangent, 2, {input.shape(2), -1}), 3);
  }
  return astype(cotangent, input.dtype());
}

Tangents recurrence_vjp(const RoutineUse& use, const Arrays& outputs, const Tangents& cotangents,
                        const std::vector<bool>& wanted) {
  const Arrays given = with_zeros(cotangents, outputs);
  Arrays products = Recurrence::of(use).gradients(given[0], given[1], {});
  for (size_t i = 0; i < products.size(); ++i) {
    products[i] = summed_for(use.inputs[i].value, products[i]);
  }
  return those_wanted(products, wanted);
}

/// The examples join the batch.
Arrays recurrence_vmap(const RoutineUse& use, const Arrays& inputs,
                       const std::vector<bool>& mapped) {
  const int64_t count =
      inputs[std::find(mapped.begin(), mapped.end(), true) - mapped.begin()].shape(0);
  RoutineUse whole = use;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const array input = mapped[i] ? inputs[i] : expand_dims(inputs[i], 0);
    Shape shape = input.shape();
    shape[0] = count;
    whole.inputs[i].value = flatten(broadcast_to(input, shape), 0, 1);
  }
  for (RoutineUse::Output& output : whole.outputs) output.shape[0] *= count;
  Arrays outputs = whole.apply({});
  for (array& output : outputs) output = unflatten(output, 0, {count, -1});
  return outputs;
}

}  // namespace

const RoutineRules kRecurrenceRules{recurrence_vjp, composed_jvp, recurrence_vmap};
const RoutineRules kRecurrenceGradientsRules{composed_vjp, composed_jvp, recurrence_vmap};

}  // namespace mlx_like
