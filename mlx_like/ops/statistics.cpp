#include "mlx_like/ops/statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/parts/roots.h"
#include "mlx_like/ops/reductions.h"

namespace mlx_like {
namespace {

using nodes::checked_axes;
using nodes::first_axes;
using nodes::input;
using nodes::literal;

/// What every body here starts from: input 0, and the attributes (axes, keepdims).
struct Rows {
  explicit Rows(const Node& call)
      : s(call.stream),
        axes(call.attributes[0]),
        keepdims(call.attributes[1] != 0),
        dtype(call.dtype),
        x(astype(input(call, 0), accumulator_of(call.inputs[0]->dtype), s)) {}

  array sum(const array& a) const { return nodes::reduce(Reduction::sum, a, axes, a.dtype(), s); }
  array mean(const array& a) const { return nodes::average(a, axes, s); }

  /// Only shifts exponents into range, which changes no result and so has no gradient.
  array peak() const {
    return stop_gradient(nodes::reduce(Reduction::max, x, axes, x.dtype(), s), s);
  }

  NodeRef result(const array& a) const {
    return nodes::drop_axes(astype(a, dtype, s), keepdims ? 0 : axes, s).node();
  }

  Stream s;
  AxisMask axes;
  bool keepdims;
  Dtype dtype;
  array x;
};

NodeRef mean_body(const Node& call) {
  const Rows rows(call);
  return rows.result(rows.mean(rows.x));
}

/// Input 1 is the divisor.
array mean_square(const Node& call, const Rows& rows, const array& x) {
  const Stream s = rows.s;
  return divide(rows.sum(real(multiply(x, conjugate(x, s), s), s)), input(call, 1), s);
}

/// Inputs: x, the degrees of freedom, and a factor that keeps the sum of the squares below the
/// variance.
NodeRef var_body(const Node& call) {
  const Rows rows(call);
  const Stream s = rows.s;
  const array deviations = subtract(rows.x, rows.mean(rows.x), s);
  // Small deviations have no need of the factor, and would lose digits to it.
  const array size = rows.sum(abs(stop_gradient(rows.x, s), s));
  const array one = literal(1, size.dtype());
  const array factor = where(less(size, one, s), one, input(call, 2), s);
  const array scaled = mean_square(call, rows, multiply(deviations, factor, s));
  return rows.result(divide(scaled, square(factor, s), s));
}

/// Inputs: as for the variance.
NodeRef std_body(const Node& call) {
  const Rows rows(call);
  const Stream s = rows.s;
  const array factor = roots::balancing_factor(rows.x, rows.axes, s);
  const array x = multiply(rows.x, factor, s);
  const array balanced = mean_square(call, rows, subtract(x, rows.mean(x), s));
  return rows.result(divide(roots::root(balanced, 2, s), factor, s));
}

NodeRef logsumexp_body(const Node& call) {
  const Rows rows(call);
  const Stream s = rows.s;
  const array peak = rows.peak();
  const array shift = where(isinf(peak, s), literal(0, peak.dtype()), peak, s);
  const array total = rows.sum(exp(subtract(rows.x, shift, s), s));
  // Where nothing has any weight, the logarithm's infinite slope would meet those zeros.
  const array is_empty = isneginf(peak, s);
  const array sum = add(log(where(is_empty, literal(1, total.dtype()), total, s), s), shift, s);
  return rows.result(where(is_empty, peak, sum, s));
}

NodeRef softmax_body(const Node& call) {
  const Rows rows(call);
  const array weights = exp(subtract(rows.x, rows.peak(), rows.s), rows.s);
  return rows.result(multiply(weights, reciprocal(rows.sum(weights), rows.s), rows.s));
}

constexpr Primitive kMean{"mean", Primitive::Kind::call, mean_body};
constexpr Primitive kVar{"var", Primitive::Kind::call, var_body};
constexpr Primitive kStd{"std", Primitive::Kind::call, std_body};
constexpr Primitive kLogsumexp{"logsumexp", Primitive::Kind::call, logsumexp_body};
constexpr Primitive kSoftmax{"softmax", Primitive::Kind::call, softmax_body};

array reducing_call(const Primitive& primitive, Inputs inputs, Dtype dtype, AxisMask axes,
                    bool keepdims, StreamOrDevice s) {
  Shape shape = nodes::reduced_shape(inputs[0]->shape, axes, keepdims);
  return array(make_node(primitive, std::move(shape), dtype, to_stream(s), std::move(inputs),
                         {axes, keepdims ? 1 : 0}));
}

Dtype real_of(Dtype dtype) { return is_complex(dtype) ? float32 : dtype; }

array mean_over(const array& a, AxisMask axes, bool keepdims, StreamOrDevice s) {
  return reducing_call(kMean, nodes::inputs_of(a), floating_of(a.dtype()), axes, keepdims, s);
}

array spread_over(const Primitive& primitive, const array& a, AxisMask axes, bool keepdims,
                  int ddof, StreamOrDevice s) {
  const int64_t count = nodes::reduced_count(a.shape(), axes);
  const Dtype wide = real_of(accumulator_of(a.dtype()));
  const auto freedom = static_cast<uint64_t>(std::max<int64_t>(count - ddof, 0));
  const int halvings = static_cast<int>(std::bit_width(freedom) + 1) / 2;
  Inputs inputs =
      nodes::inputs_of(a, literal(freedom, wide), literal(std::ldexp(1.0, -halvings), wide));
  return reducing_call(primitive, std::move(inputs), real_of(floating_of(a.dtype())), axes,
                       keepdims, s);
}

array logsumexp_over(const array& a, AxisMask axes, bool keepdims, StreamOrDevice s) {
  const Dtype dtype = floating_of(a.dtype());
  if (a.size() == 0) {
    return full(nodes::reduced_shape(a.shape(), axes, keepdims),
                -std::numeric_limits<double>::infinity(), dtype, s);
  }
  return reducing_call(kLogsumexp, nodes::inputs_of(a), dtype, axes, keepdims, s);
}

array softmax_over(const array& a, AxisMask axes, StreamOrDevice s) {
  const Dtype dtype = floating_of(a.dtype());
  if (a.size() == 0) return astype(a, dtype, s);
  return array(make_node(kSoftmax, a.shape(), dtype, to_stream(s), nodes::inputs_of(a),
                         {axes, /*keepdims*/ 1}));
}

}  // namespace

array mean(const array& a, const std::vector<int>& axes, bool keepdims, StreamOrDevice s) {
  return mean_over(a, checked_axes("mean", axes, a.shape()), keepdims, s);
}
array mean(const array& a, int axis, bool keepdims, StreamOrDevice s) {
  return mean_over(a, checked_axes("mean", axis, a.shape()), keepdims, s);
}
array mean(const array& a, bool keepdims, StreamOrDevice s) {
  return mean_over(a, first_axes(a.ndim()), keepdims, s);
}
array mean(const array& a, StreamOrDevice s) { return mean(a, /*keepdims=*/false, s); }

array var(const array& a, const std::vector<int>& axes, bool keepdims, int ddof, StreamOrDevice s) {
  return spread_over(kVar, a, checked_axes("var", axes, a.shape()), keepdims, ddof, s);
}
array var(const array& a, int axis, bool keepdims, int ddof, StreamOrDevice s) {
  return spread_over(kVar, a, checked_axes("var", axis, a.shape()), keepdims, ddof, s);
}
array var(const array& a, bool keepdims, int ddof, StreamOrDevice s) {
  return spread_over(kVar, a, first_axes(a.ndim()), keepdims, ddof, s);
}
array var(const array& a, StreamOrDevice s) { return var(a, /*keepdims=*/false, /*ddof=*/0, s); }

array std(const array& a, const std::vector<int>& axes, bool keepdims, int ddof, StreamOrDevice s) {
  return spread_over(kStd, a, checked_axes("std", axes, a.shape()), keepdims, ddof, s);
}
array std(const array& a, int axis, bool keepdims, int ddof, StreamOrDevice s) {
  return spread_over(kStd, a, checked_axes("std", axis, a.shape()), keepdims, ddof, s);
}
array std(const array& a, bool keepdims, int ddof, StreamOrDevice s) {
  return spread_over(kStd, a, first_axes(a.ndim()), keepdims, ddof, s);
}
array std(const array& a, StreamOrDevice s) { return std(a, /*keepdims=*/false, /*ddof=*/0, s); }

std::pair<array, array> minmax(const array& a, const std::vector<int>& axes, bool keepdims,
                               StreamOrDevice s) {
  return {min(a, axes, keepdims, s), max(a, axes, keepdims, s)};
}

array logsumexp(const array& a, const std::vector<int>& axes, bool keepdims, StreamOrDevice s) {
  return logsumexp_over(a, checked_axes("logsumexp", axes, a.shape()), keepdims, s);
}
array logsumexp(const array& a, int axis, bool keepdims, StreamOrDevice s) {
  return logsumexp_over(a, checked_axes("logsumexp", axis, a.shape()), keepdims, s);
}
array logsumexp(const array& a, bool keepdims, StreamOrDevice s) {
  return logsumexp_over(a, first_axes(a.ndim()), keepdims, s);
}
array logsumexp(const array& a, StreamOrDevice s) { return logsumexp(a, /*keepdims=*/false, s); }

array softmax(const array& a, const std::vector<int>& axes, bool /*precise*/, StreamOrDevice s) {
  return softmax_over(a, checked_axes("softmax", axes, a.shape()), s);
}
array softmax(const array& a, int axis, bool /*precise*/, StreamOrDevice s) {
  return softmax_over(a, checked_axes("softmax", axis, a.shape()), s);
}
array softmax(const array& a, bool /*precise*/, StreamOrDevice s) {
  return softmax_over(a, first_axes(a.ndim()), s);
}

}  // namespace mlx_like
