// What ops are made of: unchecked builders of single nodes, and the checks that ops share.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "mlx_like/array/array.h"
#include "mlx_like/base/elementwise.h"
#include "mlx_like/base/error.h"

namespace mlx_like::nodes {

template <class... Arrays>
Inputs inputs_of(const Arrays&... arrays) {
  Inputs inputs;
  (inputs.push_back(arrays.node()), ...);
  return inputs;
}

/// The argument at this position of a node, such as a call whose body is being built.
inline array input(const Node& node, size_t position) { return array(node.inputs[position]); }

template <Element T>
array literal(T value, Dtype dtype) {
  uint64_t bits = 0;
  convert(&value, dtype_of<T>, &bits, dtype);
  return array(make_literal(&bits, dtype));
}

inline array number(double value) { return literal(value, float32); }

/// The real part of a literal, and nothing for any other array.
std::optional<double> literal_value(const array& a);

/// What an op returns when, with these extents, it has nothing to do.
array unchanged(const array& a);

array iota(int64_t count, Dtype dtype, StreamOrDevice s);

/// 0 … count − 1, in a signed dtype that also holds sums of a few numbers up to `largest`.
array positions(int64_t count, int64_t largest, StreamOrDevice s);

// Where a function takes `op`, that is the public op which its errors name.

/// Converts the operands to `dtype`, in which `function` must be defined, and applies it.
array apply(std::string_view op, Op function, Dtype dtype, const array& a, StreamOrDevice s);
array apply(std::string_view op, Op function, Dtype dtype, const array& a, const array& b,
            StreamOrDevice s);

/// Keeps the reduced axes, with extent 1. With no axes it only converts.
array reduce(Reduction reduction, const array& a, AxisMask axes, Dtype dtype, StreamOrDevice s);
/// The same over the last axis, in the dtype of `a`.
array reduce_rows(Reduction reduction, const array& a, StreamOrDevice s);
/// The mean of values that have been widened to their accumulator. The axes stay.
array average(const array& a, AxisMask axes, StreamOrDevice s);
Shape reduced_shape(const Shape& shape, AxisMask axes, bool keepdims);
/// The number of elements that a reduction over these axes combines.
int64_t reduced_count(const Shape& shape, AxisMask axes);

array drop_axes(const array& a, AxisMask axes, StreamOrDevice s);
/// `axes` are those of the result.
array insert_axes(const array& a, AxisMask axes, StreamOrDevice s);
/// A vector as an array of this rank, whose other axes have extent 1.
array along_axis(const array& vector, int axis, int rank, StreamOrDevice s);

void check_broadcasts_to(std::string_view op, const Shape& from, const Shape& to);
array broadcast(std::string_view op, const array& a, const Shape& shape, StreamOrDevice s);
/// A value that is assigned to a region of this shape. It may have extra leading axes of extent 1.
array assigned(std::string_view op, const array& value, const Shape& shape, Dtype dtype,
               StreamOrDevice s);

/// Positions `first` up to `last` of one axis. Both are within it.
array slice_axis(const array& a, int axis, int64_t first, int64_t last, StreamOrDevice s);

/// Throws for an axis that is out of range or repeated.
AxisMask checked_axes(std::string_view op, const std::vector<int>& axes, const Shape& shape);
inline AxisMask axis_bit(size_t axis) { return AxisMask{1} << axis; }
inline AxisMask first_axes(size_t count) {
  return static_cast<AxisMask>((uint64_t{1} << count) - 1);
}
inline AxisMask checked_axes(std::string_view op, int axis, const Shape& shape) {
  return axis_bit(checked_axis(op, axis, shape));
}
/// A position in an array that has `added` more axes than this shape.
int checked_new_axis(std::string_view op, int axis, const Shape& shape, size_t added = 1);

/// Axes as Python prints a tuple.
std::string axes_to_string(const std::vector<int>& axes);

/// Arithmetic on extents that throws where the result would pass kMaxElements.
int64_t checked_sum(std::string_view op, int64_t a, int64_t b);
int64_t checked_product(std::string_view op, int64_t a, int64_t b);

}  // namespace mlx_like::nodes
