#include "mlx_like/ops/views.h"

#include <algorithm>
#include <numeric>

#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/ops/nodes/nodes.h"

namespace mlx_like {
namespace {

/// Replaces a -1, and tells whether the shape then has `count` elements.
bool resolve(std::string_view op, Shape& shape, int64_t count) {
  int64_t* unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown == shape.end()) {
    check_shape(op, shape);
    return element_count(shape) == count;
  }
  if (std::any_of(shape.begin(), shape.end(),
                  [&](const int64_t& extent) { return extent < 0 && &extent != unknown; })) {
    fail(op, "Shape ", shape, " may have a single -1, and no other negative extent.");
  }
  *unknown = 1;
  check_shape(op, shape);
  const int64_t known = element_count(shape);
  const bool divides = known != 0 && count % known == 0;
  *unknown = divides ? count / known : -1;
  return divides;
}

array reshaped(const array& a, Shape shape, StreamOrDevice s) {
  if (shape == a.shape()) return nodes::unchanged(a);
  return array(make_node(primitives::reshape, std::move(shape), a.dtype(), to_stream(s),
                         nodes::inputs_of(a)));
}

Shape with_axes_replaced(const Shape& shape, int first, int last, const Shape& replacement) {
  Shape result(shape.begin(), shape.begin() + first);
  result.append(replacement.begin(), replacement.end());
  result.append(shape.begin() + last + 1, shape.end());
  return result;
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
  if (!resolve("reshape", shape, a.size())) {
    fail("reshape", "Shape ", a.shape(), ", with ", a.size(), " elements, cannot become ", shape,
         ".");
  }
  return reshaped(a, std::move(shape), s);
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
  const Shape merged(a.shape().begin() + first, a.shape().begin() + last + 1);
  return reshaped(a, with_axes_replaced(a.shape(), first, last, {element_count(merged)}), s);
}

array flatten(const array& a, StreamOrDevice s) { return reshaped(a, {a.size()}, s); }

array unflatten(const array& a, int axis, Shape shape, StreamOrDevice s) {
  const int at = checked_axis("unflatten", axis, a.shape());
  if (shape.empty() || !resolve("unflatten", shape, a.shape()[at])) {
    fail("unflatten", "Axis ", axis, " of shape ", a.shape(), " cannot become ", shape, ".");
  }
  Shape result = with_axes_replaced(a.shape(), at, at, shape);
  check_shape("unflatten", result);
  return reshaped(a, std::move(result), s);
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
