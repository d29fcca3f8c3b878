#include "mlx_like/ops/views.h"

#include <algorithm>
#include <numeric>

#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/nodes/shapeless.h"

namespace mlx_like {
namespace {

using nodes::Regrouping;
using nodes::resolve_extents;

array reshaped(const array& a, Shape shape, Integers attributes, StreamOrDevice s) {
  if (attributes.empty() && shape == a.shape()) return nodes::unchanged(a);
  return array(make_node(primitives::reshape, std::move(shape), a.dtype(), to_stream(s),
                         nodes::inputs_of(a), std::move(attributes)));
}

array regrouped(std::string_view op, const array& a, const Regrouping& how, StreamOrDevice s) {
  return reshaped(a, how.shape_for(op, a.shape()), how.attributes(), s);
}

array merged(const array& a, int first, int count, StreamOrDevice s) {
  return count == 1 ? a : regrouped("flatten", a, {first, count, {-1}}, s);
}

array squeezed(const array& a, AxisMask axes, StreamOrDevice s) {
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (has_axis(axes, axis) && a.shape()[axis] != 1) {
      fail("squeeze", "Axis ", axis, " of shape ", a.shape(), " does not have extent 1.");
    }
  }
  return nodes::drop_axes(a, axes, s);
}

Integers axes_in_order(const array& a) {
  Integers order(a.shape().size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

array permuted(const array& a, Integers order, StreamOrDevice s) {
  if (std::is_sorted(order.begin(), order.end())) return a;
  Shape shape;
  for (const int64_t axis : order) shape.push_back(a.shape()[axis]);
  return array(make_node(primitives::transpose, std::move(shape), a.dtype(), to_stream(s),
                         nodes::inputs_of(a), std::move(order)));
}

}  // namespace

array reshape(const array& a, Shape shape, StreamOrDevice s) {
  Integers attributes;
  if (nodes::ShapelessScope::is_active() && std::ranges::count(shape, -1) == 1)
    attributes = Regrouping::of_all(a.shape(), shape).attributes();
  if (!resolve_extents("reshape", shape, a.size())) {
    fail("reshape", "Shape ", a.shape(), ", with ", a.size(), " elements, cannot become ", shape,
         ".");
  }
  return reshaped(a, std::move(shape), std::move(attributes), s);
}

array flatten(const array& a, int start_axis, int end_axis, StreamOrDevice s) {
  if (a.ndim() == 0) return flatten(a, s);
  // A range that reaches past either end stops there.
  const int first = checked_axis("flatten", std::max(start_axis, -a.ndim()), a.shape());
  const int last = checked_axis("flatten", std::min(end_axis, a.ndim() - 1), a.shape());
  if (first > last) {
    fail("flatten", "Start axis ", start_axis, " comes after end axis ", end_axis, " in shape ",
         a.shape(), ".");
  }
  return merged(a, first, last - first + 1, s);
}

array flatten(const array& a, StreamOrDevice s) { return merged(a, 0, a.ndim(), s); }

array unflatten(const array& a, int axis, Shape shape, StreamOrDevice s) {
  const int at = checked_axis("unflatten", axis, a.shape());
  Shape resolved = shape;
  if (shape.empty() || !resolve_extents("unflatten", resolved, a.shape()[at])) {
    fail("unflatten", "Axis ", axis, " of shape ", a.shape(), " cannot become ", shape, ".");
  }
  return regrouped("unflatten", a, {at, 1, std::move(shape)}, s);
}

array squeeze(const array& a, const std::vector<int>& axes, StreamOrDevice s) {
  return squeezed(a, nodes::checked_axes("squeeze", axes, a.shape()), s);
}

array squeeze(const array& a, int axis, StreamOrDevice s) {
  return squeezed(a, nodes::checked_axes("squeeze", axis, a.shape()), s);
}

array squeeze(const array& a, StreamOrDevice s) {
  note_use_of_extents();
  AxisMask axes = 0;
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (a.shape()[axis] == 1) axes |= nodes::axis_bit(axis);
  }
  return nodes::drop_axes(a, axes, s);
}

array expand_dims(const array& a, const std::vector<int>& axes, StreamOrDevice s) {
  AxisMask mask = 0;
  for (const int axis : axes) {
    const int at = nodes::checked_new_axis("expand_dims", axis, a.shape(), axes.size());
    if (has_axis(mask, at))
      fail("expand_dims", "Axes ", nodes::axes_to_string(axes), " repeat an axis.");
    mask |= nodes::axis_bit(at);
  }
  return nodes::insert_axes(a, mask, s);
}

array expand_dims(const array& a, int axis, StreamOrDevice s) {
  return nodes::insert_axes(
      a, nodes::axis_bit(nodes::checked_new_axis("expand_dims", axis, a.shape())), s);
}

array atleast_1d(const array& a, StreamOrDevice s) {
  return a.ndim() >= 1 ? a : expand_dims(a, 0, s);
}
array atleast_2d(const array& a, StreamOrDevice s) {
  return a.ndim() >= 2 ? a : expand_dims(atleast_1d(a, s), 0, s);
}
array atleast_3d(const array& a, StreamOrDevice s) {
  return a.ndim() >= 3 ? a : expand_dims(atleast_2d(a, s), 2, s);
}

array transpose(const array& a, const std::vector<int>& axes, StreamOrDevice s) {
  if (nodes::checked_axes("transpose", axes, a.shape()) != nodes::first_axes(a.ndim())) {
    fail("transpose", "Axes ", nodes::axes_to_string(axes), " do not name every axis of shape ",
         a.shape(), ".");
  }
  Integers order;
  order.reserve(axes.size());
  for (const int axis : axes) order.push_back(axis < 0 ? axis + a.ndim() : axis);
  return permuted(a, std::move(order), s);
}

array transpose(const array& a, StreamOrDevice s) {
  Integers order = axes_in_order(a);
  std::reverse(order.begin(), order.end());
  return permuted(a, std::move(order), s);
}

array swapaxes(const array& a, int axis1, int axis2, StreamOrDevice s) {
  Integers order = axes_in_order(a);
  std::swap(order[checked_axis("swapaxes", axis1, a.shape())],
            order[checked_axis("swapaxes", axis2, a.shape())]);
  return permuted(a, std::move(order), s);
}

array moveaxis(const array& a, int source, int destination, StreamOrDevice s) {
  const int from = checked_axis("moveaxis", source, a.shape());
  const int to = checked_axis("moveaxis", destination, a.shape());
  Integers order = axes_in_order(a);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permuted(a, std::move(order), s);
}

array broadcast_to(const array& a, const Shape& shape, StreamOrDevice s) {
  return nodes::broadcast("broadcast_to", a, shape, s);
}

std::vector<array> broadcast_arrays(const std::vector<array>& arrays, StreamOrDevice s) {
  Shape shape;
  for (const array& a : arrays) shape = broadcast_shapes("broadcast_arrays", shape, a.shape());
  std::vector<array> results;
  results.reserve(arrays.size());
  for (const array& a : arrays) results.push_back(broadcast_to(a, shape, s));
  return results;
}

array contiguous(const array& a, bool /*allow_col_major*/, StreamOrDevice s) {
  return array(
      make_node(primitives::contiguous, a.shape(), a.dtype(), to_stream(s), nodes::inputs_of(a)));
}

}  // namespace mlx_like
