#include "mlx_like/ops/nodes/nodes.h"

#include <bit>
#include <cmath>

#include "mlx_like/graph/mean.h"
#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/nodes/weak_literal.h"

namespace mlx_like::nodes {
namespace {

Dtype result_dtype(std::string_view op, Op function, Dtype dtype) {
  const OpInfo& row = info(function);
  if (!row.accepts(dtype)) fail(op, "This op is not defined for ", dtype, ".");
  return row.result_dtype(dtype);
}

NodeRef converted(const array& a, Dtype dtype, const Stream& stream) {
  return a.dtype() == dtype ? a.node() : astype(a, dtype, stream).node();
}

/// A comparison takes a scalar as its dtype rounds it, so that `full(1e-5) == 1e-5`, unless that
/// leaves nothing of it.
bool needs_wider_dtype(Op function, Dtype dtype, const array& operand) {
  if (!remembered_value(operand) || operand.dtype() != dtype) return false;
  const double rounded = literal_value(operand).value_or(0);
  return info(function).result_dtype(dtype) != bool_ || rounded == 0 || std::isinf(rounded);
}

}  // namespace

std::optional<double> literal_value(const array& a) {
  if (!a.node()->is_literal()) return std::nullopt;
  double value = 0;
  convert(a.node()->parameters.data(), a.dtype(), &value, float64);
  return value;
}

array unchanged(const array& a) {
  if (a.ndim() > 0) note_use_of_extents();
  return a;
}

array iota(int64_t count, Dtype dtype, StreamOrDevice s) {
  return array(make_node(primitives::iota, {count}, dtype, to_stream(s), {}));
}

array positions(int64_t count, int64_t largest, StreamOrDevice s) {
  return iota(count, largest < (int64_t{1} << 29) ? int32 : int64, s);
}

array apply(std::string_view op, Op function, Dtype dtype, const array& a, StreamOrDevice s) {
  const Dtype result = result_dtype(op, function, dtype);
  Stream stream = to_stream(s);
  Inputs inputs;
  inputs.push_back(converted(a, dtype, stream));
  return array(make_node(primitives::elementwise, a.shape(), result, std::move(stream),
                         std::move(inputs), {static_cast<int64_t>(function)}));
}

array apply(std::string_view op, Op function, Dtype dtype, const array& a, const array& b,
            StreamOrDevice s) {
  const Dtype result = result_dtype(op, function, dtype);
  Stream stream = to_stream(s);
  for (const array* operand : {&a, &b}) {
    if (!needs_wider_dtype(function, dtype, *operand)) continue;
    return astype(apply(op, function, dtype_to_hold(*operand), a, b, stream), result, stream);
  }
  Inputs inputs;
  inputs.push_back(converted(a, dtype, stream));
  inputs.push_back(converted(b, dtype, stream));
  return array(make_node(primitives::elementwise, broadcast_shapes(op, a.shape(), b.shape()),
                         result, std::move(stream), std::move(inputs),
                         {static_cast<int64_t>(function)}));
}

array reduce(Reduction reduction, const array& a, AxisMask axes, Dtype dtype, StreamOrDevice s) {
  if (axes == 0) return astype(a, dtype, s);
  return array(make_node(primitives::reduce, reduced_shape(a.shape(), axes, /*keepdims=*/true),
                         dtype, to_stream(s), inputs_of(a),
                         {static_cast<int64_t>(reduction), axes}));
}

array average(const array& a, AxisMask axes, StreamOrDevice s) {
  if (axes == 0) return a;
  return array(make_node(primitives::mean, reduced_shape(a.shape(), axes, /*keepdims=*/true),
                         a.dtype(), to_stream(s), inputs_of(a),
                         {static_cast<int64_t>(Reduction::sum), axes}));
}

array reduce_rows(Reduction reduction, const array& a, StreamOrDevice s) {
  return reduce(reduction, a, axis_bit(a.ndim() - 1), a.dtype(), s);
}

Shape reduced_shape(const Shape& shape, AxisMask axes, bool keepdims) {
  Shape reduced;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!has_axis(axes, axis)) {
      reduced.push_back(shape[axis]);
    } else if (keepdims) {
      reduced.push_back(1);
    }
  }
  return reduced;
}

int64_t reduced_count(const Shape& shape, AxisMask axes) {
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (has_axis(axes, axis)) count *= shape[axis];
  }
  return count;
}

array drop_axes(const array& a, AxisMask axes, StreamOrDevice s) {
  if (axes == 0) return a;
  return array(make_node(primitives::squeeze, reduced_shape(a.shape(), axes, /*keepdims=*/false),
                         a.dtype(), to_stream(s), inputs_of(a), {axes}));
}

array insert_axes(const array& a, AxisMask axes, StreamOrDevice s) {
  if (axes == 0) return a;
  Shape shape(a.shape().size() + std::popcount(axes), 1);
  const int64_t* extent = a.shape().begin();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!has_axis(axes, axis)) shape[axis] = *extent++;
  }
  return array(make_node(primitives::expand_dims, std::move(shape), a.dtype(), to_stream(s),
                         inputs_of(a), {axes}));
}

array along_axis(const array& vector, int axis, int rank, StreamOrDevice s) {
  return insert_axes(vector, first_axes(rank) & ~axis_bit(axis), s);
}

void check_broadcasts_to(std::string_view op, const Shape& from, const Shape& to) {
  bool fits = from.size() <= to.size();
  for (size_t back = 1; fits && back <= from.size(); ++back) {
    const int64_t extent = from[from.size() - back];
    fits = extent == 1 || extent == to[to.size() - back];
  }
  if (!fits) fail(op, "Shape ", from, " cannot be broadcast to ", to, ".");
}

array broadcast(std::string_view op, const array& a, const Shape& shape, StreamOrDevice s) {
  if (a.shape() == shape) return unchanged(a);
  check_shape(op, shape);
  check_broadcasts_to(op, a.shape(), shape);
  return array(make_node(primitives::broadcast, shape, a.dtype(), to_stream(s), inputs_of(a)));
}

array assigned(std::string_view op, const array& value, const Shape& shape, Dtype dtype,
               StreamOrDevice s) {
  size_t extra = 0;
  while (extra + shape.size() < value.shape().size() && value.shape()[extra] == 1) ++extra;
  return broadcast(op, drop_axes(astype(value, dtype, s), first_axes(extra), s), shape, s);
}

array slice_axis(const array& a, int axis, int64_t first, int64_t last, StreamOrDevice s) {
  if (last - first == a.shape()[axis]) return unchanged(a);
  Shape shape = a.shape();
  shape[axis] = last - first;
  Integers parameters;
  parameters.reserve(2 * shape.size());
  parameters.resize(shape.size(), 0);
  parameters.resize(2 * shape.size(), 1);
  if (last > first) parameters[axis] = first;
  return array(make_node(primitives::slice, std::move(shape), a.dtype(), to_stream(s), inputs_of(a),
                         {}, std::move(parameters)));
}

AxisMask checked_axes(std::string_view op, const std::vector<int>& axes, const Shape& shape) {
  AxisMask mask = 0;
  for (const int axis : axes) {
    const AxisMask bit = checked_axes(op, axis, shape);
    if ((mask & bit) != 0) {
      fail(op, "Axes ", axes_to_string(axes), " repeat an axis of shape ", shape, ".");
    }
    mask |= bit;
  }
  return mask;
}

int checked_new_axis(std::string_view op, int axis, const Shape& shape, size_t added) {
  if (shape.size() + added > kMaxRank) {
    fail(op, "An array has at most ", kMaxRank, " axes, but this one would have ",
         shape.size() + added, ".");
  }
  const int rank = static_cast<int>(shape.size() + added);
  if (axis < -rank || axis >= rank) {
    fail<AxisError>(op, "Axis ", axis, " is out of range for a result with ", rank,
                    " axes, made from shape ", shape, ".");
  }
  return axis < 0 ? axis + rank : axis;
}

std::string axes_to_string(const std::vector<int>& axes) {
  return to_string(Shape(axes.begin(), axes.end()));
}

int64_t checked_sum(std::string_view op, int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum) || sum > kMaxElements) {
    fail(op, "An extent of ", a, " + ", b, " is more than 2^56.");
  }
  return sum;
}

int64_t checked_product(std::string_view op, int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > kMaxElements) {
    fail(op, "An extent of ", a, " * ", b, " is more than 2^56.");
  }
  return product;
}

}  // namespace mlx_like::nodes
