// The parts of linalg.h that are arithmetic and reductions.
#include <cmath>

#include "mlx_like/base/integers.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/linalg.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/operators.h"
#include "mlx_like/ops/parts/roots.h"
#include "mlx_like/ops/reductions.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::linalg {
namespace {

using Axes = std::vector<int>;
using nodes::literal;

/// One or two axes, counted from the front.
Axes checked_norm_axes(const array& a, const NormAxes& given) {
  Axes axes = given ? *given : consecutive(a.ndim());
  if (axes.size() != 1 && axes.size() != 2) {
    fail("norm", "A norm is over one axis or two, not over ", nodes::axes_to_string(axes),
         " of shape ", a.shape(), ".");
  }
  nodes::checked_axes("norm", axes, a.shape());
  for (int& axis : axes) axis = checked_axis("norm", axis, a.shape());
  return axes;
}

array widened(const array& a, StreamOrDevice s) { return astype(a, accumulator_of(a.dtype()), s); }

/// A norm of `a` whose axes were kept, in its final shape and dtype.
array finished(const array& kept, const array& a, const Axes& axes, bool keepdims,
               StreamOrDevice s) {
  const Dtype dtype = is_complex(a.dtype()) ? float32 : floating_of(a.dtype());
  return astype(keepdims ? kept : squeeze(kept, axes, s), dtype, s);
}

// The norms below keep their axes.

array euclidean(const array& given, const Axes& axes, StreamOrDevice s) {
  const array factor =
      roots::balancing_factor(given, nodes::checked_axes("norm", axes, given.shape()), s);
  const auto squared = [&](const array& part) { return square(multiply(part, factor, s), s); };
  const array squares = is_complex(given.dtype())
                            ? add(squared(real(given, s)), squared(imag(given, s)), s)
                            : squared(given);
  return divide(roots::root(sum(squares, axes, true, s), 2, s), factor, s);
}

/// The largest of some magnitudes, which is zero if there are none, or the smallest.
array extreme(const array& sizes, int axis, bool largest, StreamOrDevice s) {
  if (sizes.shape(axis) > 0) return largest ? max(sizes, axis, true, s) : min(sizes, axis, true, s);
  if (!largest) fail("norm", "A negative order needs elements, but an axis is empty.");
  return sum(sizes, axis, true, s);
}

array vector_norm(const array& x, double ord, int axis, StreamOrDevice s) {
  if (ord == 2) return euclidean(x, {axis}, s);
  const array sizes = abs(x, s);
  const Dtype dtype = sizes.dtype();
  if (std::isinf(ord)) return extreme(sizes, axis, ord > 0, s);
  if (ord == 0) return sum(not_equal(sizes, literal(0, dtype), s), axis, true, s);
  if (ord == 1) return sum(sizes, axis, true, s);
  // In units of the term that counts most, no power leaves the range.
  const array one = literal(1, dtype);
  const array peak =
      sizes.shape(axis) > 0 ? stop_gradient(extreme(sizes, axis, ord > 0, s), s) : one;
  const array unit = where(logical_and(isfinite(peak, s), peak, s), peak, one, s);
  const array total = sum(power(divide(sizes, unit, s), literal(ord, dtype), s), axis, true, s);
  const array norm =
      ord > 0 ? roots::root(total, ord, s) : power(total, literal(1 / ord, dtype), s);
  return multiply(norm, unit, s);
}

/// Along the first of the two axes. The second has extent 1.
array singular_values(const array& x, const Axes& axes, StreamOrDevice s) {
  const int first = std::min(axes[0], axes[1]);
  const int second = std::max(axes[0], axes[1]);
  const array matrices = moveaxis(moveaxis(x, second, -1, s), first, -2, s);
  const array values = moveaxis(svd(matrices, /*compute_uv=*/false, s)[0], -1, first, s);
  return swapaxes(expand_dims(values, second, s), first, axes[0], s);
}

array matrix_norm(const array& x, double ord, const Axes& axes, StreamOrDevice s) {
  const double size = std::abs(ord);
  if (size == 2) return extreme(singular_values(x, axes, s), axes[0], ord > 0, s);
  if (size != 1 && !std::isinf(size)) {
    fail("norm", "The order of a matrix norm is 1, 2, inf, their negatives, 'fro' or 'nuc', not ",
         ord, ".");
  }
  const size_t summed = size == 1 ? 0 : 1;
  return extreme(sum(abs(x, s), axes[summed], true, s), axes[1 - summed], ord > 0, s);
}

/// Each keeps the axis, with extent 1.
std::vector<array> components(const array& a, int given_axis, StreamOrDevice s) {
  const int axis = checked_axis("cross", given_axis, a.shape());
  if (a.shape(axis) != 2 && a.shape(axis) != 3) {
    fail("cross", "Axis ", given_axis, " of shape ", a.shape(), " must have extent 2 or 3.");
  }
  const auto at = [&](int64_t i) { return nodes::slice_axis(a, axis, i, i + 1, s); };
  return {at(0), at(1), a.shape(axis) == 3 ? at(2) : zeros_like(at(0), s)};
}

}  // namespace

array norm(const array& a, const NormAxes& axes, bool keepdims, StreamOrDevice s) {
  const Axes reduced = axes ? checked_norm_axes(a, axes) : consecutive(a.ndim());
  return finished(euclidean(widened(a, s), reduced, s), a, reduced, keepdims, s);
}

array norm(const array& a, double ord, const NormAxes& axes, bool keepdims, StreamOrDevice s) {
  const Axes reduced = checked_norm_axes(a, axes);
  const array x = widened(a, s);
  const array kept =
      reduced.size() == 1 ? vector_norm(x, ord, reduced[0], s) : matrix_norm(x, ord, reduced, s);
  return finished(kept, a, reduced, keepdims, s);
}

array norm(const array& a, std::string_view ord, const NormAxes& axes, bool keepdims,
           StreamOrDevice s) {
  const Axes reduced = checked_norm_axes(a, axes);
  if (reduced.size() != 2) fail("norm", "The order '", ord, "' needs two axes, not one.");
  if (ord == "fro" || ord == "f") return norm(a, reduced, keepdims, s);
  if (ord != "nuc") fail("norm", "A named order is 'fro' or 'nuc', not '", ord, "'.");
  const array values = singular_values(widened(a, s), reduced, s);
  return finished(sum(values, reduced[0], true, s), a, reduced, keepdims, s);
}

array cross(const array& a, const array& b, int axis, StreamOrDevice s) {
  const std::vector<array> x = components(a, axis, s);
  const std::vector<array> y = components(b, axis, s);
  if (axis >= 0 && a.ndim() != b.ndim()) {
    fail("cross", "Shapes ", a.shape(), " and ", b.shape(), " differ in rank, so axis ", axis,
         " is ambiguous. Count it from the end.");
  }
  broadcast_shapes("cross", x[0].shape(), y[0].shape());
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const auto product = [&](int i, int j) {
    return multiply(astype(x[i], is_half(dtype) ? float32 : dtype, s), y[j], s);
  };
  const auto minor = [&](int i, int j) {
    return astype(subtract(product(i, j), product(j, i), s), dtype, s);
  };
  return concatenate({minor(1, 2), minor(2, 0), minor(0, 1)}, axis, s);
}

}  // namespace mlx_like::linalg
