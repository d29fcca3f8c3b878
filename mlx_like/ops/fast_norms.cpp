#include <cfloat>
#include <cmath>

#include "mlx_like/graph/ties.h"
#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/fast.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/composition.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/parts/roots.h"

namespace mlx_like::fast {
namespace {

using nodes::input;
using nodes::literal;
using nodes::reduce_rows;

/// The rows of a call, and the eps that goes with their present scale.
class Rows {
 public:
  explicit Rows(const Node& call)
      : call_(call),
        s_(call.stream),
        x_(astype(input(call, 0), accumulator_of(call.dtype), s_)),
        eps_(input(call, 2)) {
    // Otherwise eps outweighs every square that underflows.
    if (is_balanced()) scale(roots::balancing_factor(x_, last_axis(), s_));
  }

  array standardised() {
    array mean = nodes::average(x_, last_axis(), s_);
    if (may_be_vast() && !is_balanced()) {
      // The size shares the mean's sweep, and its square bounds the sum of the squares.
      const array size = sum(abs(stop_gradient(x_, s_), s_));
      const array factor =
          where(less(power_of_two(62), size, s_), power_of_two(-80), power_of_two(0), s_);
      mean = multiply(mean, factor, s_);
      scale(factor);
      // A constant row has nothing but eps to divide by.
      eps_ = maximum(eps_, literal(x_.dtype() == float64 ? DBL_MIN : FLT_MIN, x_.dtype()), s_);
    }
    x_ = subtract(x_, mean, s_);
    return multiply(x_, inverse_root(sum(square(x_, s_))), s_);
  }

  array normalised() {
    const array plain = sum(square(x_, s_));
    if (!may_be_vast()) return multiply(x_, inverse_root(plain), s_);
    // Squares span twice the range, so one sweep sums them at two scales. At the second, those of
    // ordinary values are zero and not subnormal, which would slow a CPU.
    const array small = power_of_two(-88);
    const array shrunk = sum(square(multiply(x_, small, s_), s_));
    const array is_vast = less(power_of_two(104), plain, s_);
    const array factor = where(is_vast, small, power_of_two(0), s_);
    const array total = where(is_vast, shrunk, plain, s_);
    const array x = x_;
    scale(factor);
    if (x.node()->trace < TransformScope::oldest_active())
      return multiply(x, multiply(inverse_root(total), factor, s_), s_);
    // A derivative stays in range at the row's own scale, and needs only the sum at that one.
    const array sloped(make_node(primitives::with_slope_of, total.shape(), total.dtype(), s_,
                                 nodes::inputs_of(total, sum(square(x_, s_)))));
    return multiply(x_, inverse_root(sloped), s_);
  }

 private:
  bool is_balanced() const { return call_.attributes[2] == 0; }
  bool may_be_vast() const { return call_.inputs[0]->dtype != float16; }
  AxisMask last_axis() const { return nodes::axis_bit(x_.ndim() - 1); }
  array length() const { return input(call_, 1); }
  array sum(const array& a) const { return reduce_rows(Reduction::sum, a, s_); }

  /// The exponent is for float32. That for float64 lies at the same place in its range.
  array power_of_two(int exponent) const {
    return literal(std::ldexp(1.0, x_.dtype() == float64 ? 8 * exponent : exponent), x_.dtype());
  }

  void scale(const array& factor) {
    x_ = multiply(x_, factor, s_);
    eps_ = multiply(multiply(eps_, factor, s_), factor, s_);
  }

  array inverse_root(const array& squares) const {
    return rsqrt(add(divide(squares, length(), s_), eps_, s_), s_);
  }

  const Node& call_;
  const Stream s_;
  array x_, eps_;
};

/// Inputs: (x, row length, eps, the weight and the bias if given).
/// Attributes: whether each of those two is, and whether eps is a normal number.
template <bool kCentred>
NodeRef norm_body(const Node& call) {
  const Stream s = call.stream;
  array x = kCentred ? Rows(call).standardised() : Rows(call).normalised();
  if (call.attributes[0] != 0) x = multiply(x, input(call, 3), s);
  if (call.attributes[1] != 0) x = add(x, array(call.inputs.back()), s);
  return astype(x, call.dtype, s).node();
}

constexpr Primitive kRmsNorm{"rms_norm", Primitive::Kind::call, norm_body<false>};
constexpr Primitive kLayerNorm{"layer_norm", Primitive::Kind::call, norm_body<true>};

template <const Primitive& kNorm>
array normalised(const array& x, const std::optional<array>& weight,
                 const std::optional<array>& bias, double eps, Stream s) {
  if (x.ndim() == 0) fail(kNorm.name, "The input is a scalar, but needs an axis to normalise.");
  const int64_t length = x.shape().back();
  Dtype dtype = x.dtype();
  const auto admit = [&](std::string_view name, const std::optional<array>& vector) {
    if (!vector) return;
    if (vector->ndim() != 1 || vector->size() != length) {
      fail(kNorm.name, "The ", name, " has shape ", vector->shape(), ", but an input of shape ",
           x.shape(), " needs ", Shape{length}, ".");
    }
    dtype = promote_types(dtype, vector->dtype());
  };
  admit("weight", weight);
  admit("bias", bias);
  if (!is_floating(dtype)) fail(kNorm.name, "This op is not defined for ", dtype, ".");

  const Dtype wide = accumulator_of(dtype);
  const bool is_eps_normal = eps >= (wide == float64 ? DBL_MIN : FLT_MIN);
  Inputs inputs = nodes::inputs_of(x, literal(length, wide), literal(eps, wide));
  if (weight) inputs.push_back(weight->node());
  if (bias) inputs.push_back(bias->node());
  return array(make_node(kNorm, x.shape(), dtype, std::move(s), std::move(inputs),
                         {weight ? 1 : 0, bias ? 1 : 0, is_eps_normal ? 1 : 0}));
}

}  // namespace

array rms_norm(const array& x, const std::optional<array>& weight, double eps, StreamOrDevice s) {
  return nodes::composed<normalised<kRmsNorm>>(to_stream(s), x, weight, std::optional<array>(),
                                               eps);
}

array layer_norm(const array& x, const std::optional<array>& weight,
                 const std::optional<array>& bias, double eps, StreamOrDevice s) {
  return nodes::composed<normalised<kLayerNorm>>(to_stream(s), x, weight, bias, eps);
}

}  // namespace mlx_like::fast
