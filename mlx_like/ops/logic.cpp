#include "mlx_like/ops/logic.h"

#include <limits>

#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/reductions.h"

namespace mlx_like {
namespace {

using nodes::apply;
using nodes::literal;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

array compare(std::string_view op, Op function, const array& a, const array& b, StreamOrDevice s) {
  return apply(op, function, promote_types(a.dtype(), b.dtype()), a, b, s);
}

array compare_swapped(std::string_view op, Op function, const array& a, const array& b,
                      StreamOrDevice s) {
  // An error lists the shapes in the caller's order.
  broadcast_shapes(op, a.shape(), b.shape());
  return compare(op, function, b, a, s);
}

array is_infinity(const array& a, double infinity, StreamOrDevice s) {
  if (!is_inexact(a.dtype())) return zeros(a.shape(), bool_, s);
  return equal(a, literal(infinity, a.dtype()), s);
}

array or_both_nan(const array& same, const array& a, const array& b, StreamOrDevice s) {
  return logical_or(same, logical_and(isnan(a, s), isnan(b, s), s), s);
}

array close(std::string_view op, const array& a, const array& b, double rtol, double atol,
            bool equal_nan, StreamOrDevice s) {
  const Dtype common = promote_types(a.dtype(), b.dtype());
  const Dtype wide = is_inexact(common) ? accumulator_of(common) : float64;
  const array distance = abs(apply(op, Op::subtract, wide, a, b, s), s);
  const array relative = multiply(literal(rtol, distance.dtype()), abs(astype(b, wide, s), s), s);
  const array tolerance = add(literal(atol, distance.dtype()), relative, s);
  const array near = logical_and(less_equal(distance, tolerance, s), isfinite(distance, s), s);
  const array same = logical_or(near, equal(a, b, s), s);
  return equal_nan ? or_both_nan(same, a, b, s) : same;
}

}  // namespace

array equal(const array& a, const array& b, StreamOrDevice s) {
  return compare("equal", Op::equal, a, b, s);
}
array not_equal(const array& a, const array& b, StreamOrDevice s) {
  return compare("not_equal", Op::not_equal, a, b, s);
}
array less(const array& a, const array& b, StreamOrDevice s) {
  return compare("less", Op::less, a, b, s);
}
array less_equal(const array& a, const array& b, StreamOrDevice s) {
  return compare("less_equal", Op::less_equal, a, b, s);
}
array greater(const array& a, const array& b, StreamOrDevice s) {
  return compare_swapped("greater", Op::less, a, b, s);
}
array greater_equal(const array& a, const array& b, StreamOrDevice s) {
  return compare_swapped("greater_equal", Op::less_equal, a, b, s);
}

array logical_not(const array& a, StreamOrDevice s) { return equal(a, literal(0, a.dtype()), s); }
array logical_and(const array& a, const array& b, StreamOrDevice s) {
  return apply("logical_and", Op::bitwise_and, bool_, a, b, s);
}
array logical_or(const array& a, const array& b, StreamOrDevice s) {
  return apply("logical_or", Op::bitwise_or, bool_, a, b, s);
}
array logical_xor(const array& a, const array& b, StreamOrDevice s) {
  return apply("logical_xor", Op::bitwise_xor, bool_, a, b, s);
}

array isnan(const array& a, StreamOrDevice s) { return not_equal(a, a, s); }
array isposinf(const array& a, StreamOrDevice s) { return is_infinity(a, kInfinity, s); }
array isneginf(const array& a, StreamOrDevice s) { return is_infinity(a, -kInfinity, s); }

array isinf(const array& a, StreamOrDevice s) {
  if (is_complex(a.dtype())) return logical_or(isinf(real(a, s), s), isinf(imag(a, s), s), s);
  return isposinf(abs(a, s), s);
}

array isfinite(const array& a, StreamOrDevice s) {
  if (is_complex(a.dtype()))
    return logical_and(isfinite(real(a, s), s), isfinite(imag(a, s), s), s);
  if (!is_floating(a.dtype())) return ones(a.shape(), bool_, s);
  return less(abs(a, s), literal(kInfinity, a.dtype()), s);
}

array isclose(const array& a, const array& b, double rtol, double atol, bool equal_nan,
              StreamOrDevice s) {
  return close("isclose", a, b, rtol, atol, equal_nan, s);
}

array allclose(const array& a, const array& b, double rtol, double atol, bool equal_nan,
               StreamOrDevice s) {
  return all(close("allclose", a, b, rtol, atol, equal_nan, s), s);
}

array array_equal(const array& a, const array& b, bool equal_nan, StreamOrDevice s) {
  if (a.ndim() > 0 && a.ndim() == b.ndim()) note_use_of_extents();
  if (a.shape() != b.shape()) return literal(false, bool_);
  const array same = equal(a, b, s);
  return all(equal_nan ? or_both_nan(same, a, b, s) : same, s);
}

array array_equal(const array& a, const array& b, StreamOrDevice s) {
  return array_equal(a, b, /*equal_nan=*/false, s);
}

}  // namespace mlx_like
