#include "mlx_like/transforms/gradients/vjp_rules.h"

#include "mlx_like/graph/mean.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/operators.h"
#include "mlx_like/ops/parts/factors.h"
#include "mlx_like/ops/products.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/transforms/gradients/derivatives.h"
#include "mlx_like/transforms/gradients/row_picks.h"
#include "mlx_like/transforms/sweep/rule_parts.h"

namespace mlx_like {
namespace {

using factors::adjoint;
using Kind = Primitive::Kind;
using nodes::input;
using nodes::literal;
using namespace rule_parts;

/// Sums over the axes along which a value of this shape was broadcast.
array unbroadcast(const array& g, const Shape& shape) {
  const size_t added = g.shape().size() - shape.size();
  AxisMask axes = nodes::first_axes(added);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != g.shape()[added + axis]) axes |= nodes::axis_bit(added + axis);
  }
  return nodes::drop_axes(sum_keeping(g, axes), nodes::first_axes(added), {});
}

std::optional<array> elementwise_vjp(const array& y, size_t i, const array& g) {
  // A complex cotangent is multiplied by the derivative's conjugate.
  const std::optional<array> product = times_derivative(y, i, conjugate(g));
  if (!product) return std::nullopt;
  const array x = input(*y.node(), i);
  return astype(unbroadcast(is_complex(y.dtype()) ? conjugate(*product) : *product, x.shape()),
                x.dtype());
}

/// Its two terms are equal, so one will do. A half type has no room to double a scaled cotangent.
bool is_wide_square(const Node& node) {
  return node.primitive->kind == Kind::elementwise &&
         static_cast<Op>(node.attributes[0]) == Op::multiply &&
         node.inputs[0].get() == node.inputs[1].get() && !is_half(node.dtype);
}

array reduce_vjp(const array& y, const array& g) {
  const Node& node = *y.node();
  const auto reduction = static_cast<Reduction>(node.attributes[0]);
  const auto axes = static_cast<AxisMask>(node.attributes[1]);
  const array x = input(node, 0);
  if (node.primitive == &primitives::mean)
    return broadcast_to(g / nodes::literal(nodes::reduced_count(x.shape(), axes), x.dtype()),
                        x.shape());
  if (reduction == Reduction::sum) return broadcast_to(astype(g, x.dtype()), x.shape());
  if (reduction == Reduction::prod) {
    return astype(g * conjugate(others_along(astype(x, accumulator_of(y.dtype())), axes)),
                  x.dtype());
  }
  // Equal extremes share the cotangent.
  const array share = g / sum_keeping(astype(x == y, float32), axes);
  return astype(at_extreme(x, y, astype(share, x.dtype())), x.dtype());
}

/// Whether each update is the last to be written to its place in `target`.
array is_last_writer(const Indices& indices, const array& target) {
  const Shape& batch = indices.arrays[0].shape();
  const array order = reshape(nodes::iota(element_count(batch), int64, {}), batch);
  const Shape places(target.shape().begin(), target.shape().begin() + indices.axes.size());
  const array writers = scatter(zeros(places, int64), indices.arrays, order, indices.axes);
  Shape rows = batch;
  rows.resize(batch.size() + target.shape().size() - places.size(), 1);
  return reshape(indices.read(writers) == order, rows);
}

array scatter_vjp(const array& y, size_t i, const array& g) {
  const Node& node = *y.node();
  const bool of_updates = i == 0;
  const array updates = input(node, 0);
  const array target = input(node, 1);
  const Indices indices(node, 2);
  const array zero = literal(0, g.dtype());
  switch (static_cast<Combine>(node.attributes[0])) {
    case Combine::replace:
      if (of_updates) return where(is_last_writer(indices, target), indices.read(g), zero);
      return scatter(g, indices.arrays, zero, indices.axes);
    case Combine::add:
      return of_updates ? indices.read(g) : g;
    case Combine::multiply:
      if (!of_updates) return scatter_prod(g, indices.arrays, conjugate(updates), indices.axes);
      return astype(indices.read(g) * conjugate(other_factors(indices, target, updates)),
                    g.dtype());
    default: {
      // Equal extremes share the cotangent.
      const array share = astype(g / count_of_extremes(indices, target, updates, y), g.dtype());
      if (of_updates) return at_extreme(updates, indices.read(y), indices.read(share));
      return at_extreme(target, y, share);
    }
  }
}

array matmul_vjp(const Node& node, size_t i, const array& g) {
  const array a = input(node, 0);
  const array b = input(node, 1);
  if (i == 0) return unbroadcast(matmul(g, adjoint(b)), a.shape());
  // For a weight that a batch shares, one deep product replaces a product each and their sum.
  if (b.ndim() != 2) return unbroadcast(matmul(adjoint(a), g), b.shape());
  const array rows = flatten(a, 0, -2);
  const array cotangents = flatten(g, 0, -2);
  // The gradient of a weight that is used transposed comes to lie as that weight does.
  if (b.node()->primitive->kind != Kind::transpose) return matmul(adjoint(rows), cotangents);
  return transpose(matmul(transpose(cotangents), conjugate(rows)));
}

Tangents concatenate_vjp(const Node& node, const array& g, const std::vector<bool>& wanted) {
  const auto axis = static_cast<int>(node.attributes[0]);
  Tangents parts(wanted.size());
  int64_t first = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const int64_t last = first + node.inputs[i]->shape[axis];
    if (wanted[i]) parts[i] = nodes::slice_axis(g, axis, first, last, {});
    first = last;
  }
  return parts;
}

std::optional<array> input_cotangent(const array& y, size_t i, const array& g) {
  const Node& node = *y.node();
  const array x = input(node, i);
  switch (node.primitive->kind) {
    case Kind::elementwise:
      return elementwise_vjp(y, i, g);
    case Kind::alias:
    case Kind::contiguous:
      return g;
    case Kind::broadcast:
      return unbroadcast(g, x.shape());
    case Kind::reshape:
      return reshape(g, x.shape());
    case Kind::transpose:
      return untransposed(g, node.attributes);
    case Kind::squeeze:
      return nodes::insert_axes(g, node.attributes[0], {});
    case Kind::expand_dims:
      return nodes::drop_axes(g, node.attributes[0], {});
    case Kind::slice_update:
      return i == 0 ? same_slice(node, g, x.shape())
                    : with_same_slice(node, g, zeros_like(input(node, 0)));
    case Kind::reduce:
      return reduce_vjp(y, g);
    case Kind::gather:
      if (i > 0) return std::nullopt;
      if (const auto axis = axis_of_row_picks(node)) return spread_over_rows(y, *axis, g);
      return Indices(node, 1).summed_into(x.shape(), g);
    case Kind::scatter:
      if (i > 1) return std::nullopt;
      return scatter_vjp(y, i, g);
    case Kind::matmul:
      // A product that widens is still of half operands on the way back.
      return matmul_vjp(node, i, astype(g, x.dtype()));
    default:
      fail_without_derivative("vjp", node);
  }
}

}  // namespace

Tangents input_cotangents(const array& y, const array& g, const std::vector<bool>& wanted) {
  if (y.node()->primitive->kind == Kind::concatenate) return concatenate_vjp(*y.node(), g, wanted);
  Tangents cotangents(wanted.size());
  if (is_wide_square(*y.node())) {
    cotangents[0] = input_cotangent(y, 0, g + g);
    return cotangents;
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i]) cotangents[i] = input_cotangent(y, i, g);
  }
  return cotangents;
}

std::optional<array> add_to_part(const array& y, const array& g, const array& sum) {
  const Node& node = *y.node();
  if (node.primitive->kind != Kind::gather || axis_of_row_picks(node)) return std::nullopt;
  const Indices indices(node, 1);
  return scatter_add(sum, indices.arrays, g, indices.axes);
}

}  // namespace mlx_like
