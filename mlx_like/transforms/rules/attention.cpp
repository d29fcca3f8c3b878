// First gradients have a routine of their own. All else differentiates the composition, which
// starts again from the arguments. So no derivative passes through the totals, or into the
// gradients' routine by way of the result.
#include "mlx_like/ops/nodes/attention.h"

#include <algorithm>

#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/transforms/autodiff.h"
#include "mlx_like/transforms/rules/rules.h"

namespace mlx_like {
namespace {

using Arrays = std::vector<array>;

/// The inputs of Routine::attention_gradients that follow the attention's own.
constexpr size_t kGradientInputs = 3;

size_t argument_count(const RoutineUse& use) {
  return use.inputs.size() - (use.routine == Routine::attention ? 0 : kGradientInputs);
}

array by_position(const array& by_head) { return swapaxes(by_head, 1, 2); }

/// Some inputs of a use, and the composed outputs as a function of those.
class Varied {
 public:
  Varied(const RoutineUse& use, const std::vector<bool>& varies) : use_(use) {
    for (size_t i = 0; i < varies.size(); ++i) {
      if (!varies[i] || (i >= argument_count(use) && i + 1 < varies.size())) continue;
      positions.push_back(i);
      primals.push_back(use.inputs[i].value);
    }
  }

  /// The totals are left out.
  Arrays operator()(const Arrays& values) const {
    RoutineUse use = use_;
    for (size_t i = 0; i < positions.size(); ++i) use.inputs[positions[i]].value = values[i];
    Attention attention = Attention::of(use);
    const Stream stream = to_stream({});
    if (use.routine == Routine::attention) return {by_position(attention.composed(stream))};
    const Function attend = [&](const Arrays& operands) -> Arrays {
      attention.queries = operands[0];
      attention.keys = operands[1];
      attention.values = operands[2];
      return {by_position(attention.composed(stream))};
    };
    Arrays gradients = vjp(attend, {attention.queries, attention.keys, attention.values},
                           {use.inputs.back().value})
                           .second;
    for (array& gradient : gradients) gradient = by_position(gradient);
    return gradients;
  }

  std::vector<size_t> positions;
  Arrays primals;

 private:
  const RoutineUse& use_;
};

Tangents composed_vjp(const RoutineUse& use, const Arrays& outputs, const Tangents& cotangents,
                      const std::vector<bool>& wanted) {
  const Varied varied(use, wanted);
  Arrays given;
  for (size_t i = 0; i < (use.routine == Routine::attention ? 1 : outputs.size()); ++i) {
    given.push_back(cotangents[i].value_or(
        broadcast_to(nodes::literal(0, outputs[i].dtype()), outputs[i].shape())));
  }
  const Arrays products = vjp(varied, varied.primals, given).second;
  Tangents results(wanted.size());
  for (size_t i = 0; i < products.size(); ++i) results[varied.positions[i]] = products[i];
  return results;
}

Tangents composed_jvp(const RoutineUse& use, const Arrays& outputs, const Tangents& tangents) {
  std::vector<bool> varies;
  for (const std::optional<array>& tangent : tangents) varies.push_back(tangent.has_value());
  const Varied varied(use, varies);
  Arrays given;
  for (const size_t position : varied.positions) given.push_back(tangents[position].value());
  const Arrays products = jvp(varied, varied.primals, given).second;
  Tangents results(products.begin(), products.end());
  results.resize(outputs.size());
  return results;
}

Tangents attention_vjp(const RoutineUse& use, const Arrays& outputs, const Tangents& cotangents,
                       const std::vector<bool>& wanted) {
  const auto options = options_from<AttentionOptions>(use.options);
  if (options.width + options.value_width > AttentionOptions::kMaxWidth ||
      std::find(wanted.begin() + 3, wanted.end(), true) != wanted.end()) {
    return composed_vjp(use, outputs, cotangents, wanted);
  }
  const Stream stream = to_stream({});
  RoutineUse gradients = Attention::of(use).fused(/*keeps_totals=*/true, stream);
  const Arrays forward = options.keeps_totals ? outputs : gradients.apply(stream);
  gradients.routine = Routine::attention_gradients;
  gradients.inputs.push_back({forward[0], OperandLayout::in_rows});
  gradients.inputs.push_back({forward[1], OperandLayout::row_major});
  gradients.inputs.push_back({cotangents[0].value(), OperandLayout::in_rows});
  gradients.outputs.clear();
  for (size_t i = 0; i < 3; ++i) {
    const array& input = use.inputs[i].value;
    gradients.outputs.push_back(
        {{input.shape(0), input.shape(2), input.shape(1), input.shape(3)}, input.dtype()});
  }
  const Arrays products = gradients.apply(stream);
  Tangents results(wanted.size());
  for (size_t i = 0; i < 3; ++i) {
    if (wanted[i]) results[i] = swapaxes(products[i], 1, 2);
  }
  return results;
}

/// Merges the first axis, which has `count` examples or one for all, into `axis` of an example,
/// which is to have this extent.
array folded(const array& a, int64_t count, int axis, int64_t extent) {
  Shape shape = a.shape();
  shape[0] = count;
  shape[axis + 1] = extent;
  return flatten(moveaxis(broadcast_to(a, shape), 0, axis), axis, axis + 1);
}

/// The examples join the batch, or the heads if their sinks differ.
Arrays attention_vmap(const RoutineUse& use, const Arrays& inputs,
                      const std::vector<bool>& mapped) {
  const auto options = options_from<AttentionOptions>(use.options);
  const size_t arguments = argument_count(use);
  const bool joins_heads = options.has_sinks && mapped[arguments - 1];
  const int64_t count =
      inputs[std::find(mapped.begin(), mapped.end(), true) - mapped.begin()].shape(0);

  RoutineUse whole = use;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_sinks = options.has_sinks && i + 1 == arguments;
    const bool is_mask = options.mask != AttentionOptions::Mask::none && i == 3;
    const bool is_by_position = i >= arguments && i + 2 != inputs.size();
    const int axis = !joins_heads || is_sinks ? 0 : is_by_position ? 2 : 1;
    array input = mapped[i] ? inputs[i] : expand_dims(inputs[i], 0);
    while (is_mask && input.ndim() < 5) input = expand_dims(input, 1);
    const bool serves_all = !mapped[i] && (is_sinks || (is_mask && input.shape(axis + 1) == 1));
    const int64_t extent = is_mask ? use.inputs[0].value.shape(axis) : input.shape(axis + 1);
    whole.inputs[i].value = serves_all ? inputs[i] : folded(input, count, axis, extent);
  }

  const auto axis_of = [&](const Shape& output) {
    return !joins_heads ? 0 : output.size() == 4 ? 2 : 1;
  };
  for (RoutineUse::Output& output : whole.outputs) output.shape[axis_of(output.shape)] *= count;
  const Stream stream = to_stream({});
  whole.options = Attention::of(whole).fused(options.keeps_totals, stream).options;
  Arrays outputs = whole.apply(stream);
  for (array& output : outputs) {
    const int axis = axis_of(output.shape());
    output = moveaxis(unflatten(output, axis, {count, -1}), axis, 0);
  }
  return outputs;
}

}  // namespace

const RoutineRules kAttentionRules{attention_vjp, composed_jvp, attention_vmap};
const RoutineRules kAttentionGradientsRules{composed_vjp, composed_jvp, attention_vmap};

}  // namespace mlx_like
