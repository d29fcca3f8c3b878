#include "mlx_like/transforms/gradients/jvp_rules.h"

#include "mlx_like/graph/ties.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/operators.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/transforms/gradients/derivatives.h"
#include "mlx_like/transforms/sweep/rule_parts.h"

namespace mlx_like {
namespace {

using Kind = Primitive::Kind;
using nodes::input;
using namespace rule_parts;

/// The sum of `term(i, tangent)` over the inputs that have one, in the shape and dtype of `y`.
template <class Term>
std::optional<array> sum_of_terms(const array& y, const Tangents& tangents, const Term& term) {
  std::optional<array> sum;
  for (size_t i = 0; i < tangents.size(); ++i) {
    const std::optional<array>& tangent = tangents[i];
    const std::optional<array> part = tangent ? term(i, *tangent) : std::optional<array>();
    if (part) sum = sum ? *sum + *part : *part;
  }
  if (!sum) return std::nullopt;
  return broadcast_to(astype(*sum, y.dtype()), y.shape());
}

/// The node itself, on the tangents of its first `count` inputs, in which it is linear.
array linear(const Node& node, const Tangents& tangents, size_t count) {
  Inputs inputs = node.inputs;
  for (size_t i = 0; i < count; ++i) {
    const std::optional<array>& tangent = tangents[i];
    inputs[i] = (tangent ? *tangent : zeros_like(input(node, i))).node();
  }
  return with_inputs(node, std::move(inputs));
}

std::optional<array> elementwise_term(const array& y, size_t i, const array& t) {
  const auto op = static_cast<Op>(y.node()->attributes[0]);
  // These two have no complex derivative.
  if (op == Op::imag) return imag(t);
  if (op == Op::abs && is_complex(t.dtype())) return real(t * conjugate(sign(input(*y.node(), 0))));
  return times_derivative(y, i, t);
}

array reduce_jvp(const array& y, const array& t) {
  const Node& node = *y.node();
  const auto reduction = static_cast<Reduction>(node.attributes[0]);
  if (reduction == Reduction::sum) return with_inputs(node, {t.node()});
  const auto axes = static_cast<AxisMask>(node.attributes[1]);
  const array x = input(node, 0);
  const Dtype wide = accumulator_of(y.dtype());
  if (reduction == Reduction::prod)
    return sum_keeping(t * others_along(astype(x, wide), axes), axes);
  // Equal extremes give the mean of their tangents.
  return sum_keeping(astype(at_extreme(x, y, t), wide), axes) /
         sum_keeping(astype(x == y, float32), axes);
}

std::optional<array> scatter_jvp(const array& y, const Tangents& tangents) {
  const Node& node = *y.node();
  const auto combine = static_cast<Combine>(node.attributes[0]);
  if (combine == Combine::replace || combine == Combine::add) return linear(node, tangents, 2);
  const array updates = input(node, 0);
  const array target = input(node, 1);
  const Indices indices(node, 2);
  return sum_of_terms(y, tangents, [&](size_t i, const array& t) {
    const bool of_updates = i == 0;
    if (combine == Combine::multiply) {
      if (!of_updates) return scatter_prod(t, indices.arrays, updates, indices.axes);
      return indices.summed_into(y.shape(), t * other_factors(indices, target, updates));
    }
    // Equal extremes give the mean of their tangents.
    const array wide = astype(t, accumulator_of(t.dtype()));
    const array total =
        of_updates ? indices.summed_into(y.shape(), at_extreme(updates, indices.read(y), wide))
                   : at_extreme(target, y, wide);
    return total / count_of_extremes(indices, target, updates, y);
  });
}

}  // namespace

std::optional<array> output_tangent(const array& y, const Tangents& tangents) {
  const Node& node = *y.node();
  switch (node.primitive->kind) {
    case Kind::elementwise:
      return sum_of_terms(y, tangents,
                          [&](size_t i, const array& t) { return elementwise_term(y, i, t); });
    case Kind::alias:
      return tangents[node.primitive == &primitives::with_slope_of ? 1 : 0];
    case Kind::contiguous:
      return tangents[0];
    case Kind::broadcast:
    case Kind::reshape:
    case Kind::transpose:
    case Kind::squeeze:
    case Kind::expand_dims:
    case Kind::slice:
    case Kind::slice_update:
    case Kind::concatenate:
      return linear(node, tangents, tangents.size());
    case Kind::gather:
      return linear(node, tangents, 1);
    case Kind::reduce:
      return sum_of_terms(y, tangents, [&](size_t, const array& t) { return reduce_jvp(y, t); });
    case Kind::scatter:
      return scatter_jvp(y, tangents);
    case Kind::matmul:
      return sum_of_terms(y, tangents, [&](size_t i, const array& t) {
        Inputs factors = node.inputs;
        factors[i] = t.node();
        return with_inputs(node, std::move(factors));
      });
    default:
      fail_without_derivative("jvp", node);
  }
}

}  // namespace mlx_like
