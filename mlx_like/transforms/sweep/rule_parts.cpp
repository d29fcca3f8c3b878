#include "mlx_like/transforms/sweep/rule_parts.h"

#include <algorithm>

#include "mlx_like/base/integers.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/operators.h"
#include "mlx_like/ops/slicing.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/runtime/action.h"

namespace mlx_like::rule_parts {
namespace {

using nodes::literal;

/// For each element of a matrix, the product of the others in its row. That is its neighbour times
/// the product of the other pairs, so nothing is divided, and the work halves at each level.
array others_in_row(const array& x) {
  const int64_t rows = x.shape(0);
  const int64_t length = x.shape(1);
  if (length == 1) return ones_like(x);
  const int64_t even = length + length % 2;
  const array padded = even == length ? x : concatenate({x, ones({rows, 1}, x.dtype())}, 1);
  const array pairs = reshape(padded, {rows, even / 2, 2});
  const array other_pairs = others_in_row(take(pairs, 0, 2) * take(pairs, 1, 2));
  const array others = reshape(flip(pairs, 2) * expand_dims(other_pairs, 2), {rows, even});
  return nodes::slice_axis(others, 1, 0, length, {});
}

}  // namespace

array with_inputs(const Node& node, Inputs inputs) {
  return with_inputs(node, std::move(inputs), node.shape);
}

array with_inputs(const Node& node, Inputs inputs, Shape shape) {
  NodeRef copy = make_node(*node.primitive, std::move(shape), node.dtype, node.stream,
                           std::move(inputs), node.attributes, node.parameters);
  copy->action = node.action;
  copy->rules = node.rules;
  return array(std::move(copy));
}

void fail_without_derivative(std::string_view op, const Node& node) {
  if (!node.action) fail(op, "The primitive ", node.primitive->name, " has no derivative.");
  fail(op, "A derivative would pass through '", node.action->action->name(),
       "', a host call or custom kernel, which has none. Give it one with custom_function, or "
       "apply stop_gradient to its inputs or its results.");
}

array sum_keeping(const array& a, AxisMask axes) {
  return nodes::reduce(Reduction::sum, a, axes, a.dtype(), {});
}

array untransposed(const array& a, const Integers& order) {
  std::vector<int> back(a.ndim());
  for (int axis = 0; axis < a.ndim(); ++axis) back[order[axis]] = axis;
  return transpose(a, back);
}

array others_along(const array& x, AxisMask axes) {
  if (x.size() == 0) return x;
  std::vector<int> order = consecutive(x.ndim());
  std::stable_partition(order.begin(), order.end(),
                        [&](int axis) { return !has_axis(axes, axis); });
  const array moved = transpose(x, order);
  const array others = others_in_row(reshape(moved, {-1, nodes::reduced_count(x.shape(), axes)}));
  return untransposed(reshape(others, moved.shape()), {order.begin(), order.end()});
}

array at_extreme(const array& x, const array& extreme, const array& g) {
  return where(x == extreme, g, where(isnan(extreme), extreme, literal(0, g.dtype())));
}

Indices::Indices(const Node& node, size_t first)
    : arrays(node.inputs.begin() + first, node.inputs.end()), axes(consecutive(arrays.size())) {}

array Indices::read(const array& a) const { return gather(a, arrays, axes); }

array Indices::summed_into(const Shape& shape, const array& updates) const {
  return scatter_add(zeros(shape, updates.dtype()), arrays, updates, axes);
}

// The groups are uneven, so this divides, in a dtype where the whole product hardly overflows.
array other_factors(const Indices& indices, const array& target, const array& updates) {
  const Dtype wide = is_complex(updates.dtype()) ? updates.dtype() : float64;
  const array x = astype(updates, wide);
  const array zero = literal(0, wide);
  const array one = literal(1, wide);
  const array is_zero = x == 0;
  const auto sum_of_others = [&](const array& a) {
    return indices.read(indices.summed_into(target.shape(), a)) - a;
  };
  const array other_zeros = sum_of_others(astype(is_zero, int64));
  // A single other zero stays a factor, since the next derivative depends on it.
  const array lone_zero = sum_of_others(where(is_zero, x, zero));
  const array nonzero = where(is_zero, one, x);
  const array products = scatter_prod(astype(target, wide), indices.arrays, nonzero, indices.axes);
  return indices.read(products) / nonzero *
         where(other_zeros == 0, one, where(other_zeros == 1, lone_zero, zero));
}

array count_of_extremes(const Indices& indices, const array& target, const array& updates,
                        const array& y) {
  const array counts = scatter_add(astype(target == y, int32), indices.arrays,
                                   astype(updates == indices.read(y), int32), indices.axes);
  return astype(counts, float32);
}

array same_slice(const Node& node, const array& a, const Shape& counts) {
  return array(make_node(primitives::slice, counts, a.dtype(), node.stream, nodes::inputs_of(a), {},
                         node.parameters));
}

array with_same_slice(const Node& node, const array& a, const array& update) {
  if (update.size() == 0) return a;
  return array(make_node(primitives::slice_update, a.shape(), a.dtype(), node.stream,
                         nodes::inputs_of(update, a), {}, node.parameters));
}

}  // namespace mlx_like::rule_parts
