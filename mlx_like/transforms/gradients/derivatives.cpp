#include "mlx_like/transforms/gradients/derivatives.h"

#include <numbers>

#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/operators.h"

namespace mlx_like {
namespace {

/// Whether an op's rule rounds at most once, and so gains nothing from a wider dtype.
bool has_simple_rule(Op op) {
  return op == Op::abs || op == Op::negative || op == Op::add || op == Op::subtract ||
         op == Op::multiply || op == Op::maximum || op == Op::minimum;
}

/// The same op on float32 operands.
array widened(const Node& node) {
  Inputs inputs;
  for (const NodeRef& input : node.inputs) inputs.push_back(astype(array(input), float32).node());
  return array(make_node(primitives::elementwise, node.shape, float32, node.stream,
                         std::move(inputs), node.attributes));
}

/// 1 − y² would cancel where y is near ±1.
array tanh_slope(const array& a, const array& y) {
  if (is_complex(a.dtype())) return 1 - square(y);
  // Unlike `abs`, this has a slope at 0, which higher derivatives need.
  const array tail = sigmoid(2 * where(a < 0, a, -a));
  return 4 * tail * (1 - tail);
}

/// Where the square could overflow, the 1 beside it no longer counts.
array arcsinh_slope(const array& a) {
  if (is_complex(a.dtype())) return rsqrt(square(a) + 1);
  const array is_far = abs(a) > 0x1p30;
  const array near = rsqrt(square(where(is_far, nodes::literal(0, a.dtype()), a)) + 1);
  return near / where(is_far, abs(a), nodes::literal(1, a.dtype()));
}

/// own / (a² + b²), whose squares may be out of range. It is 0 at the origin and at infinity.
array arctan2_slope(const array& own, const array& a, const array& b) {
  const array unit = stop_gradient(maximum(abs(a), abs(b)));
  const array slope = own / unit / (square(a / unit) + square(b / unit)) / unit;
  return where(unit == 0 || isinf(unit), nodes::literal(0, a.dtype()), slope);
}

/// Equal infinities have no difference. Two of +inf share the slope, and −inf has none.
array logaddexp_slope(const array& own, const array& other) {
  const array limit = minimum(stop_gradient(own), nodes::literal(0, own.dtype()));
  return sigmoid(where(own == other && isinf(own), limit, own - other));
}

std::optional<array> apply_rule(const array& y, size_t operand, const array& g) {
  const Node& node = *y.node();
  const array a = nodes::input(node, 0);
  const array b(node.inputs.back());
  const bool of_a = operand == 0;
  const array zero = nodes::literal(0, g.dtype());
  const auto only = [&](const array& condition) { return where(condition, g, zero); };
  const auto unless = [&](const array& condition) { return where(condition, zero, g); };
  constexpr double kTwoOverRootPi = 2 * std::numbers::inv_sqrtpi;

  // No default, so that the compiler names an op that has no derivative.
  // clang-format off
  switch (static_cast<Op>(node.attributes[0])) {
    case Op::abs:       return g * sign(a);
    case Op::negative:  return -g;
    case Op::real:      return g;
    case Op::imag:      return g * complex64_t(0, 1);
    case Op::conjugate: return conjugate(g);
    case Op::sqrt:      return 0.5 * g / y;
    case Op::rsqrt:     return -0.5 * g * y / a;
    case Op::exp:       return g * y;
    case Op::expm1:     return g * exp(a);
    case Op::log:       return g / a;
    case Op::log2:      return g / a * std::numbers::log2e;
    case Op::log10:     return g * std::numbers::log10e / a;
    case Op::log1p:     return g / (1 + a);
    case Op::sigmoid:   return g * (y * sigmoid(-a));
    case Op::erf:       return g * (kTwoOverRootPi * exp(-square(a)));
    case Op::erfc:      return g * (-kTwoOverRootPi * exp(-square(a)));
    case Op::erfinv:    return g * (exp(square(y)) / kTwoOverRootPi);
    case Op::sin:       return g * cos(a);
    case Op::cos:       return g * -sin(a);
    case Op::tan:       return g * (1 + square(y));
    case Op::sinh:      return g * cosh(a);
    case Op::cosh:      return g * sinh(a);
    case Op::tanh:      return g * tanh_slope(a, y);
    case Op::arcsin:    return g * rsqrt(1 - square(a));
    case Op::arccos:    return g * -rsqrt(1 - square(a));
    case Op::arctan:    return g / (1 + square(a));
    case Op::arcsinh:   return g * arcsinh_slope(a);
    case Op::arccosh:   return g * (rsqrt(a - 1) * rsqrt(a + 1));
    case Op::arctanh:   return g / (1 - square(a));

    case Op::add:       return g;
    case Op::subtract:  return of_a ? g : -g;
    case Op::multiply:  return g * (of_a ? b : a);
    case Op::divide:    return of_a ? g / b : -g * (y / b);
    case Op::remainder: return of_a ? g : -g * floor_divide(a, b);
    case Op::logaddexp: return g * (of_a ? logaddexp_slope(a, b) : logaddexp_slope(b, a));
    case Op::arctan2:   return g * arctan2_slope(of_a ? b : -a, a, b);
    // At or near a = 0, the plain formulas would multiply zero by infinity.
    case Op::power:     return of_a ? g * b * power(a, where(b == 0 && !isfinite(1 / a), b, b - 1))
                                    : g * y * log(where(y == 0, y + 1, a));
    // A tie goes to the second operand, so maximum(x, 0) has slope 0 at 0.
    case Op::maximum:   return of_a ? only(a > b) : unless(a > b);
    case Op::minimum:   return of_a ? only(a < b) : unless(a < b);
    case Op::select:    return operand == 1 ? only(a) : unless(a);
    case Op::cast:
      if (is_inexact(a.dtype()) && !is_inexact(y.dtype())) return std::nullopt;
      return g;

    case Op::sign:
    case Op::floor:
    case Op::ceil:
    case Op::trunc:
    case Op::round:
    case Op::floor_divide:
    case Op::equal:
    case Op::not_equal:
    case Op::less:
    case Op::less_equal:
    case Op::bitwise_invert:
    case Op::bitwise_and:
    case Op::bitwise_or:
    case Op::bitwise_xor:
    case Op::left_shift:
    case Op::right_shift:
    case Op::threefry:
    case Op::bitcast:
      break;
  }
  // clang-format on
  return std::nullopt;
}

}  // namespace

std::optional<array> times_derivative(const array& y, size_t operand, const array& g) {
  const Node& node = *y.node();
  const bool widens = is_half(node.dtype) && node.inputs[0]->dtype == node.dtype &&
                      !has_simple_rule(static_cast<Op>(node.attributes[0]));
  return widens ? apply_rule(widened(node), operand, astype(g, float32))
                : apply_rule(y, operand, g);
}

}  // namespace mlx_like
