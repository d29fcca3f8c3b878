#include "mlx_like/ops/products.h"

#include <algorithm>

#include "mlx_like/base/integers.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

Dtype product_dtype(std::string_view op, const array& a, const array& b) {
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  if (!is_inexact(dtype)) {
    fail(op, "Operands of ", a.dtype(), " and ", b.dtype(),
         " are not floating. Convert one with astype.");
  }
  return dtype;
}

Shape product_shape(std::string_view op, const Shape& a, const Shape& b) {
  if (a.empty() || b.empty()) fail(op, "Shapes ", a, " and ", b, " need at least one axis each.");
  const int64_t depth = b[b.size() == 1 ? 0 : b.size() - 2];
  if (a.back() != depth)
    fail(op, "Shapes ", a, " and ", b, " do not align: ", a.back(), " != ", depth, ".");

  Shape shape(std::max({a.size(), b.size(), size_t{2}}), 1);
  for (size_t back = 3; back <= shape.size(); ++back) {
    const int64_t left = back <= a.size() ? a[a.size() - back] : 1;
    const int64_t right = back <= b.size() ? b[b.size() - back] : 1;
    if (left != right && left != 1 && right != 1) {
      fail(op, "The batch axes of shapes ", a, " and ", b, " cannot be broadcast: ", left,
           " != ", right, ".");
    }
    shape[shape.size() - back] = left == 1 ? right : left;
  }
  if (a.size() > 1) shape[shape.size() - 2] = a[a.size() - 2];
  if (b.size() > 1) shape.back() = b.back();
  check_shape(op, shape);
  return shape;
}

/// Multiplies in `dtype`. `out_dtype` is that, or its accumulator.
array product(std::string_view op, const array& a, const array& b, Dtype dtype, Dtype out_dtype,
              StreamOrDevice s) {
  const Stream stream = to_stream(s);
  Shape shape = product_shape(op, a.shape(), b.shape());
  const size_t rank = shape.size();
  array left = astype(a, dtype, stream);
  array right = astype(b, dtype, stream);
  AxisMask added = 0;
  if (a.ndim() == 1) {
    left = expand_dims(left, 0, stream);
    added |= nodes::axis_bit(rank - 2);
  }
  if (b.ndim() == 1) {
    right = expand_dims(right, 1, stream);
    added |= nodes::axis_bit(rank - 1);
  }
  const array result(make_node(primitives::matmul, std::move(shape), out_dtype, stream,
                               nodes::inputs_of(left, right)));
  return nodes::drop_axes(result, added, stream);
}

/// A matrix with the summed axes as its columns. The other axes' extents are appended to `free`.
array summed_last(const array& a, const std::vector<int>& axes, AxisMask summed, Shape& free,
                  StreamOrDevice s) {
  std::vector<int> order;
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (has_axis(summed, axis)) continue;
    order.push_back(axis);
    free.push_back(a.shape()[axis]);
  }
  order.insert(order.end(), axes.begin(), axes.end());
  const Shape shape{nodes::reduced_count(a.shape(), ~summed),
                    nodes::reduced_count(a.shape(), summed)};
  return reshape(transpose(a, order, s), shape, s);
}

array contracted(std::string_view op, const array& a, const array& b,
                 const std::vector<int>& axes_a, const std::vector<int>& axes_b, StreamOrDevice s) {
  const AxisMask summed_a = nodes::checked_axes(op, axes_a, a.shape());
  const AxisMask summed_b = nodes::checked_axes(op, axes_b, b.shape());
  const auto same_extent = [&](int i, int j) { return a.shape(i) == b.shape(j); };
  if (!std::equal(axes_a.begin(), axes_a.end(), axes_b.begin(), axes_b.end(), same_extent)) {
    fail(op, "Axes ", nodes::axes_to_string(axes_a), " of shape ", a.shape(), " do not match axes ",
         nodes::axes_to_string(axes_b), " of shape ", b.shape(), ".");
  }
  Shape shape;
  const array left = summed_last(a, axes_a, summed_a, shape, s);
  const array right = transpose(summed_last(b, axes_b, summed_b, shape, s), s);
  check_shape(op, shape);
  const Dtype dtype = product_dtype(op, a, b);
  return reshape(product(op, left, right, dtype, dtype, s), std::move(shape), s);
}

}  // namespace

array matmul(const array& a, const array& b, StreamOrDevice s) {
  const Dtype dtype = product_dtype("matmul", a, b);
  return product("matmul", a, b, dtype, dtype, s);
}

array wide_matmul(const array& a, const array& b, StreamOrDevice s) {
  const Dtype dtype = product_dtype("wide_matmul", a, b);
  return product("wide_matmul", a, b, dtype, accumulator_of(dtype), s);
}

array addmm(const array& c, const array& a, const array& b, double alpha, double beta,
            StreamOrDevice s) {
  const Dtype dtype = promote_types(product_dtype("addmm", a, b), c.dtype());
  const Dtype wide = accumulator_of(dtype);
  const array ab = product("addmm", a, b, dtype, wide, s);
  nodes::check_broadcasts_to("addmm", c.shape(), ab.shape());
  const auto scaled = [&](const array& x, double factor) {
    return factor == 1 ? x : multiply(x, nodes::literal(factor, wide), s);
  };
  if (beta == 0) return astype(scaled(ab, alpha), dtype, s);
  return astype(add(scaled(ab, alpha), scaled(c, beta), s), dtype, s);
}

array inner(const array& a, const array& b, StreamOrDevice s) {
  if (a.ndim() == 0 || b.ndim() == 0) return multiply(a, b, s);
  return contracted("inner", a, b, {-1}, {-1}, s);
}

array outer(const array& a, const array& b, StreamOrDevice s) {
  check_shape("outer", {a.size(), b.size()});
  return multiply(reshape(a, {a.size(), 1}, s), flatten(b, s), s);
}

array tensordot(const array& a, const array& b, const std::vector<int>& axes_a,
                const std::vector<int>& axes_b, StreamOrDevice s) {
  return contracted("tensordot", a, b, axes_a, axes_b, s);
}

array tensordot(const array& a, const array& b, int count, StreamOrDevice s) {
  if (count < 0 || count > std::min(a.ndim(), b.ndim())) {
    fail("tensordot", "Cannot sum over ", count, " axes of shapes ", a.shape(), " and ", b.shape(),
         ".");
  }
  return tensordot(a, b, consecutive(count, a.ndim() - count), consecutive(count), s);
}

}  // namespace mlx_like
