#include "mlx_like/ops/indexing.h"

#include <algorithm>
#include <numeric>

#include "mlx_like/base/integers.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/composition.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/reductions.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

using nodes::literal;

/// Roughly how many elements can be copied in the time that one row is scattered.
constexpr int64_t kCostOfRow = 16;

/// Index arrays and the axes that they index.
struct Selection {
  std::vector<array> indices;
  std::vector<int> axes;
};

/// A checked selection, arranged as the primitives take it.
struct Arranged {
  /// The indexed axes, and then the others.
  std::vector<int> order;
  Inputs indices;
  /// The shape of what is read or written.
  Shape shape;
};

void check_index_dtype(std::string_view op, const array& indices) {
  if (!is_integer(indices.dtype()))
    fail(op, "Indices must be integers, but are ", indices.dtype(), ".");
}

Arranged arrange(std::string_view op, const array& a, const std::vector<array>& indices,
                 const std::vector<int>& axes, StreamOrDevice s) {
  if (indices.size() != axes.size()) {
    fail(op, "There are ", indices.size(), " index arrays for axes ", nodes::axes_to_string(axes),
         ".");
  }
  const AxisMask indexed = nodes::checked_axes(op, axes, a.shape());
  Arranged arranged;
  for (const array& index : indices) {
    if (index.size() > 0) check_index_dtype(op, index);
    arranged.shape = broadcast_shapes(op, arranged.shape, index.shape());
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = checked_axis(op, axes[i], a.shape());
    if (a.shape()[axis] == 0 && element_count(arranged.shape) > 0) {
      fail<IndexError>(op, "Axis ", axis, " of shape ", a.shape(),
                       " is empty, so every index is out of range.");
    }
    arranged.order.push_back(axis);
    array index = axes.size() == 1 ? indices[i] : broadcast_to(indices[i], arranged.shape, s);
    // An empty list makes a float32 array.
    if (!is_integer(index.dtype())) index = zeros(arranged.shape, int32, s);
    arranged.indices.push_back(index.node());
  }
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (has_axis(indexed, axis)) continue;
    arranged.order.push_back(axis);
    arranged.shape.push_back(a.shape()[axis]);
  }
  check_shape(op, arranged.shape);
  return arranged;
}

array gathered(std::string_view op, const array& a, const std::vector<array>& indices,
               const std::vector<int>& axes, StreamOrDevice s) {
  Arranged arranged = arrange(op, a, indices, axes, s);
  if (axes.empty()) return a;
  Inputs inputs = nodes::inputs_of(transpose(a, arranged.order, s));
  inputs.append(arranged.indices.begin(), arranged.indices.end());
  return array(make_node(primitives::gather, std::move(arranged.shape), a.dtype(), to_stream(s),
                         std::move(inputs)));
}

/// Only a target that needs no transpose can be updated in place. So this also indexes the axes
/// that come before an indexed one, with all their positions, unless the copy would be cheaper.
void index_leading_axes(const array& a, Arranged& arranged, StreamOrDevice s) {
  const size_t given = arranged.indices.size();
  const size_t count =
      *std::max_element(arranged.order.begin(), arranged.order.begin() + given) + 1;
  const Shape& batch = arranged.indices[0]->shape;
  const Shape points(arranged.shape.begin(), arranged.shape.begin() + batch.size() + count - given);
  if (element_count(points) > std::max(element_count(batch), a.size() / kCostOfRow)) return;

  const AxisMask added = nodes::first_axes(points.size()) & ~nodes::first_axes(batch.size());
  const auto index_at = [&](size_t i) {
    if (i < given) return nodes::insert_axes(array(arranged.indices[i]), added, s);
    const size_t axis = batch.size() + i - given;
    return nodes::along_axis(nodes::positions(points[axis], points[axis], s),
                             static_cast<int>(axis), static_cast<int>(points.size()), s);
  };
  Inputs indices;
  indices.resize(count);
  for (size_t i = 0; i < count; ++i) {
    indices[arranged.order[i]] = broadcast_to(index_at(i), points, s).node();
  }
  arranged.indices = std::move(indices);
  std::iota(arranged.order.begin(), arranged.order.end(), 0);
}

array scattered(std::string_view op, Combine combine, const array& a,
                const std::vector<array>& indices, const array& updates,
                const std::vector<int>& axes, StreamOrDevice s) {
  if (indices.empty() && axes.empty()) {
    // The whole array is the only row of a batch of one.
    const array batch = expand_dims(a, nodes::checked_new_axis(op, 0, a.shape()), s);
    return squeeze(scattered(op, combine, batch, {literal(0, int32)}, updates, {0}, s), 0, s);
  }
  Arranged arranged = arrange(op, a, indices, axes, s);
  index_leading_axes(a, arranged, s);
  // A bool in memory may be any byte, and a backend combines only proper ones.
  const auto proper = [&](const array& x) {
    return x.dtype() == bool_ && combine != Combine::replace ? logical_or(x, x, s) : x;
  };
  const array target = proper(transpose(a, arranged.order, s));
  Inputs inputs =
      nodes::inputs_of(proper(nodes::assigned(op, updates, arranged.shape, a.dtype(), s)), target);
  if (element_count(arranged.shape) == 0) return a;
  inputs.append(arranged.indices.begin(), arranged.indices.end());
  const array result(make_node(primitives::scatter, target.shape(), a.dtype(), to_stream(s),
                               std::move(inputs), {static_cast<int64_t>(combine)}));
  std::vector<int> back(a.ndim());
  for (int axis = 0; axis < a.ndim(); ++axis) back[arranged.order[axis]] = axis;
  return transpose(result, back, s);
}

/// Every position of a shape, as one index array for each axis.
Selection every_position(const Shape& shape, StreamOrDevice s) {
  Selection selection;
  const int rank = static_cast<int>(shape.size());
  for (int axis = 0; axis < rank; ++axis) {
    const array line = nodes::positions(shape[axis], shape[axis], s);
    selection.indices.push_back(nodes::along_axis(line, axis, rank, s));
    selection.axes.push_back(axis);
  }
  return selection;
}

/// The shape to which both broadcast on the other axes. On `axis` it has a's extent.
Shape shape_along(std::string_view op, const array& a, const array& indices, int axis) {
  Shape shape = a.shape();
  bool fits = indices.ndim() == a.ndim();
  for (int other = 0; fits && other < a.ndim(); ++other) {
    if (other == axis) continue;
    const int64_t extent = indices.shape()[other];
    if (shape[other] == 1) shape[other] = extent;
    fits = extent == 1 || extent == shape[other];
  }
  if (!fits) {
    fail(op, "Indices of shape ", indices.shape(), " must have the rank of shape ", a.shape(),
         ", and broadcast with it on all axes but ", axis, ".");
  }
  return shape;
}

/// A block of shape `size` whose corner is known only when the graph runs.
Selection block_at(std::string_view op, const array& a, const array& start,
                   const std::vector<int>& axes, const Shape& size, StreamOrDevice s) {
  check_index_dtype(op, start);
  nodes::checked_axes(op, axes, a.shape());
  if (start.ndim() > 1 || start.size() != std::ssize(axes)) {
    fail(op, "The start has shape ", start.shape(), ", but needs one entry for each of axes ",
         nodes::axes_to_string(axes), ".");
  }
  check_shape(op, size);
  if (!std::equal(size.begin(), size.end(), a.shape().begin(), a.shape().end(),
                  std::less_equal())) {
    fail(op, "A slice of shape ", size, " does not fit in shape ", a.shape(), ".");
  }
  Selection selection = every_position(size, s);
  const array corner = astype(start, int64, s);
  for (int i = 0; i < std::ssize(axes); ++i) {
    const int axis = checked_axis(op, axes[i], a.shape());
    const array first = take(corner, i, s);
    // As an index, a negative start would count from the end, so it is moved out of range.
    const array checked = where(less(first, literal(0, int64), s),
                                subtract(first, literal(a.shape()[axis], int64), s), first, s);
    selection.indices[axis] = add(selection.indices[axis], checked, s);
  }
  return selection;
}

array diagonal_of(std::string_view op, const array& a, int64_t offset, int axis1, int axis2,
                  StreamOrDevice s) {
  if (a.ndim() < 2) fail(op, "Shape ", a.shape(), " has fewer than two axes.");
  nodes::checked_axes(op, {axis1, axis2}, a.shape());
  const int64_t height = a.shape(axis1);
  const int64_t width = a.shape(axis2);
  const int64_t row = -std::clamp<int64_t>(offset, -height, 0);
  const int64_t column = std::clamp<int64_t>(offset, 0, width);
  const array steps = nodes::positions(std::min(height - row, width - column), height + width, s);
  const auto from = [&](int64_t first) { return add(steps, literal(first, steps.dtype()), s); };
  return moveaxis(gathered(op, a, {from(row), from(column)}, {axis1, axis2}, s), 0, -1, s);
}

array taken_along(const array& a, const array& indices, int axis, Stream s) {
  const int along = checked_axis("take_along_axis", axis, a.shape());
  shape_along("take_along_axis", a, indices, along);
  Selection selection = every_position(a.shape(), s);
  selection.indices[along] = indices;
  return gathered("take_along_axis", a, selection.indices, selection.axes, s);
}

}  // namespace

array gather(const array& a, const std::vector<array>& indices, const std::vector<int>& axes,
             StreamOrDevice s) {
  return gathered("gather", a, indices, axes, s);
}

array scatter(const array& a, const std::vector<array>& indices, const array& updates,
              const std::vector<int>& axes, StreamOrDevice s) {
  return scattered("scatter", Combine::replace, a, indices, updates, axes, s);
}

array scatter_add(const array& a, const std::vector<array>& indices, const array& updates,
                  const std::vector<int>& axes, StreamOrDevice s) {
  return scattered("scatter_add", Combine::add, a, indices, updates, axes, s);
}

array scatter_prod(const array& a, const std::vector<array>& indices, const array& updates,
                   const std::vector<int>& axes, StreamOrDevice s) {
  return scattered("scatter_prod", Combine::multiply, a, indices, updates, axes, s);
}

array scatter_max(const array& a, const std::vector<array>& indices, const array& updates,
                  const std::vector<int>& axes, StreamOrDevice s) {
  return scattered("scatter_max", Combine::maximum, a, indices, updates, axes, s);
}

array scatter_min(const array& a, const std::vector<array>& indices, const array& updates,
                  const std::vector<int>& axes, StreamOrDevice s) {
  return scattered("scatter_min", Combine::minimum, a, indices, updates, axes, s);
}

array take(const array& a, const array& indices, int axis, StreamOrDevice s) {
  const int along = checked_axis("take", axis, a.shape());
  const array taken = gathered("take", a, {indices}, {along}, s);
  std::vector<int> order = consecutive(taken.ndim());
  std::rotate(order.begin(), order.begin() + indices.ndim(),
              order.begin() + indices.ndim() + along);
  return transpose(taken, order, s);
}

array take(const array& a, const array& indices, StreamOrDevice s) {
  return take(flatten(a, s), indices, 0, s);
}

array take(const array& a, int64_t index, int axis, StreamOrDevice s) {
  const int along = checked_axis("take", axis, a.shape());
  const int64_t extent = a.shape()[along];
  if (index < -extent || index >= extent) {
    fail<IndexError>("take", "Index ", index, " is out of range for axis ", axis, " of shape ",
                     a.shape(), ".");
  }
  const int64_t at = index < 0 ? index + extent : index;
  return nodes::drop_axes(nodes::slice_axis(a, along, at, at + 1, s), nodes::axis_bit(along), s);
}

array take(const array& a, int64_t index, StreamOrDevice s) {
  return take(flatten(a, s), index, 0, s);
}

array take_along_axis(const array& a, const array& indices, int axis, StreamOrDevice s) {
  return nodes::composed<taken_along>(to_stream(s), a, indices, axis);
}

array put_along_axis(const array& a, const array& indices, const array& values, int axis,
                     StreamOrDevice s) {
  constexpr std::string_view kOp = "put_along_axis";
  const int along = checked_axis(kOp, axis, a.shape());
  const array target = nodes::broadcast(kOp, a, shape_along(kOp, a, indices, along), s);
  Selection selection = every_position(target.shape(), s);
  selection.indices[along] = indices;
  return scattered(kOp, Combine::replace, target, selection.indices, values, selection.axes, s);
}

array slice(const array& a, const array& start, const std::vector<int>& axes,
            const Shape& slice_size, StreamOrDevice s) {
  const Selection block = block_at("slice", a, start, axes, slice_size, s);
  return gathered("slice", a, block.indices, block.axes, s);
}

array slice_update(const array& a, const array& update, const array& start,
                   const std::vector<int>& axes, StreamOrDevice s) {
  Shape size = update.shape();
  const AxisMask placed = nodes::checked_axes("slice_update", axes, a.shape());
  // The update repeats along the leading axes that it lacks, unless `start` picks a place on them.
  for (int axis = a.ndim() - update.ndim() - 1; axis >= 0; --axis) {
    size.insert(size.begin(), has_axis(placed, axis) ? 1 : a.shape()[axis]);
  }
  const Selection block = block_at("slice_update", a, start, axes, size, s);
  return scattered("slice_update", Combine::replace, a, block.indices, update, block.axes, s);
}

array diagonal(const array& a, int64_t offset, int axis1, int axis2, StreamOrDevice s) {
  return diagonal_of("diagonal", a, offset, axis1, axis2, s);
}

array diag(const array& a, int64_t k, StreamOrDevice s) {
  if (a.ndim() == 2) return diagonal(a, k, 0, 1, s);
  if (a.ndim() != 1) fail("diag", "Shape ", a.shape(), " is neither a vector nor a matrix.");
  const int64_t extra = std::abs(std::max(k, -INT64_MAX));
  const int64_t n = nodes::checked_sum("diag", a.size(), extra);
  check_shape("diag", {n, n});
  // Above the main diagonal an element's position is its row, and below it its column.
  const array line = expand_dims(pad(a, {{0, extra}}, array(0), "constant", s), k > 0 ? 1 : 0, s);
  return where(eye(n, n, k, bool_, s), line, literal(0, a.dtype()), s);
}

array trace(const array& a, int64_t offset, int axis1, int axis2, Dtype dtype, StreamOrDevice s) {
  return sum(astype(diagonal_of("trace", a, offset, axis1, axis2, s), dtype, s), -1,
             /*keepdims=*/false, s);
}

array trace(const array& a, int64_t offset, int axis1, int axis2, StreamOrDevice s) {
  return trace(a, offset, axis1, axis2, a.dtype(), s);
}

array trace(const array& a, StreamOrDevice s) { return trace(a, 0, 0, 1, s); }

}  // namespace mlx_like
