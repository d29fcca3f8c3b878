#include "mlx_like/ops/elementwise.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"

namespace mlx_like {
namespace {

using nodes::apply;
using nodes::literal;

/// The dtype in which an op computes on operands of this one.
Dtype working_dtype(Op function, Dtype dtype) {
  const OpInfo::Domain domain = info(function).domain;
  const bool needs_float = domain == OpInfo::Domain::floating || domain == OpInfo::Domain::inexact;
  return needs_float ? floating_of(dtype) : dtype;
}

array unary(Op function, const array& a, StreamOrDevice s) {
  return apply(info(function).name, function, working_dtype(function, a.dtype()), a, s);
}

array rounding(Op function, const array& a, StreamOrDevice s) {
  return is_inexact(a.dtype()) ? unary(function, a, s) : a;
}

array binary(Op function, const array& a, const array& b, StreamOrDevice s) {
  const Dtype dtype = working_dtype(function, promote_types(a.dtype(), b.dtype()));
  return apply(info(function).name, function, dtype, a, b, s);
}

array bitwise(Op function, const array& a, const array& b, StreamOrDevice s) {
  Dtype dtype = promote_types(a.dtype(), b.dtype());
  if (is_inexact(dtype)) {
    fail(info(function).name, "Operands of ", a.dtype(), " and ", b.dtype(),
         " have no integer dtype in common.");
  }
  if (!info(function).accepts(dtype)) dtype = uint8;  // A bool has no room to shift in.
  return apply(info(function).name, function, dtype, a, b, s);
}

array scaled(const array& a, double factor, StreamOrDevice s) {
  return multiply(a, literal(factor, floating_of(a.dtype())), s);
}

double largest_finite(Dtype dtype) {
  if (dtype == float16) return 0x1.FFCp15;
  if (dtype == bfloat16) return 0x1.FEp127;
  return dtype == float32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

}  // namespace

#define MLX_LIKE_OP(...)
#define MLX_LIKE_PLAIN_OP(name, arity, ...) MLX_LIKE_DEFINE_##arity(name)
#define MLX_LIKE_DEFINE_1(name) \
  array name(const array& a, StreamOrDevice s) { return unary(Op::name, a, s); }
#define MLX_LIKE_DEFINE_2(name) \
  array name(const array& a, const array& b, StreamOrDevice s) { return binary(Op::name, a, b, s); }
#include "mlx_like/base/elementwise.def"
#undef MLX_LIKE_DEFINE_2
#undef MLX_LIKE_DEFINE_1
#undef MLX_LIKE_OP

array abs(const array& a, StreamOrDevice s) { return unary(Op::abs, a, s); }
array negative(const array& a, StreamOrDevice s) { return unary(Op::negative, a, s); }
array bitwise_invert(const array& a, StreamOrDevice s) { return unary(Op::bitwise_invert, a, s); }

array floor(const array& a, StreamOrDevice s) { return rounding(Op::floor, a, s); }
array ceil(const array& a, StreamOrDevice s) { return rounding(Op::ceil, a, s); }
array trunc(const array& a, StreamOrDevice s) { return rounding(Op::trunc, a, s); }
array round(const array& a, StreamOrDevice s) { return rounding(Op::round, a, s); }

array add(const array& a, const array& b, StreamOrDevice s) { return binary(Op::add, a, b, s); }
array subtract(const array& a, const array& b, StreamOrDevice s) {
  return binary(Op::subtract, a, b, s);
}
array multiply(const array& a, const array& b, StreamOrDevice s) {
  return binary(Op::multiply, a, b, s);
}
array floor_divide(const array& a, const array& b, StreamOrDevice s) {
  return binary(Op::floor_divide, a, b, s);
}
array remainder(const array& a, const array& b, StreamOrDevice s) {
  return binary(Op::remainder, a, b, s);
}

array divide(const array& a, const array& b, StreamOrDevice s) {
  return binary(Op::divide, a, b, s);
}
array logaddexp(const array& a, const array& b, StreamOrDevice s) {
  if (!is_complex(a.dtype()) && !is_complex(b.dtype())) return binary(Op::logaddexp, a, b, s);
  const array high = maximum(a, b, s);
  const array rest = log1p(exp(subtract(minimum(a, b, s), high, s), s), s);
  return where(isinf(real(high, s), s), high, add(high, rest, s), s);
}

array bitwise_and(const array& a, const array& b, StreamOrDevice s) {
  return bitwise(Op::bitwise_and, a, b, s);
}
array bitwise_or(const array& a, const array& b, StreamOrDevice s) {
  return bitwise(Op::bitwise_or, a, b, s);
}
array bitwise_xor(const array& a, const array& b, StreamOrDevice s) {
  return bitwise(Op::bitwise_xor, a, b, s);
}
array left_shift(const array& a, const array& b, StreamOrDevice s) {
  return bitwise(Op::left_shift, a, b, s);
}
array right_shift(const array& a, const array& b, StreamOrDevice s) {
  return bitwise(Op::right_shift, a, b, s);
}

array positive(const array& a, StreamOrDevice /*s*/) { return a; }

array sign(const array& a, StreamOrDevice s) {
  return a.dtype() == bool_ ? a : unary(Op::sign, a, s);
}

array square(const array& a, StreamOrDevice s) { return multiply(a, a, s); }

array reciprocal(const array& a, StreamOrDevice s) {
  return divide(literal(1, floating_of(a.dtype())), a, s);
}

array degrees(const array& a, StreamOrDevice s) { return scaled(a, 180 / std::numbers::pi, s); }

array radians(const array& a, StreamOrDevice s) { return scaled(a, std::numbers::pi / 180, s); }

array real(const array& a, StreamOrDevice s) {
  return is_complex(a.dtype()) ? unary(Op::real, a, s) : a;
}

array imag(const array& a, StreamOrDevice s) {
  return is_complex(a.dtype()) ? unary(Op::imag, a, s) : zeros_like(a, s);
}

array conjugate(const array& a, StreamOrDevice s) {
  return is_complex(a.dtype()) ? unary(Op::conjugate, a, s) : a;
}

array round(const array& a, int decimals, StreamOrDevice s) {
  if (decimals == 0 || (decimals > 0 && !is_inexact(a.dtype()))) return round(a, s);
  const Dtype wide = is_inexact(a.dtype()) ? accumulator_of(a.dtype()) : float64;
  const double digits = std::min(std::fabs(decimals), wide == float64 ? 308.0 : 38.0);
  const array scale = literal(std::pow(10.0, digits), wide);
  if (decimals < 0) return astype(multiply(round(divide(a, scale, s), s), scale, s), a.dtype(), s);
  // A value that overflows when it is scaled has no digits that far down.
  const array shifted = multiply(a, scale, s);
  return where(isinf(shifted, s), a, astype(divide(round(shifted, s), scale, s), a.dtype(), s), s);
}

array power(const array& a, const array& b, StreamOrDevice s) {
  // A square or a cube costs a small fraction of a general power.
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const std::optional<double> exponent =
      is_floating(dtype) ? nodes::literal_value(b) : std::nullopt;
  if (exponent == 2) return square(astype(a, dtype, s), s);
  if (exponent == 3) {
    const array base = astype(astype(a, dtype, s), accumulator_of(dtype), s);
    return astype(multiply(square(base, s), base, s), dtype, s);
  }
  return binary(Op::power, a, b, s);
}

std::vector<array> divmod(const array& a, const array& b, StreamOrDevice s) {
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  return {apply("divmod", Op::floor_divide, dtype, a, b, s),
          apply("divmod", Op::remainder, dtype, a, b, s)};
}

array clip(const array& a, const std::optional<array>& a_min, const std::optional<array>& a_max,
           StreamOrDevice s) {
  if (!a_min && !a_max) fail("clip", "At least one of a_min and a_max must be given.");
  const auto bounded = [&](Op function, const array& x, const std::optional<array>& bound) {
    if (!bound) return x;
    return apply("clip", function, promote_types(x.dtype(), bound->dtype()), x, *bound, s);
  };
  return bounded(Op::minimum, bounded(Op::maximum, a, a_min), a_max);
}

array nan_to_num(const array& a, double nan, std::optional<double> posinf,
                 std::optional<double> neginf, StreamOrDevice s) {
  const Dtype dtype = a.dtype();
  if (is_complex(dtype)) fail("nan_to_num", "This op is not defined for ", dtype, ".");
  if (!is_floating(dtype)) return a;
  const double largest = largest_finite(dtype);
  array result = where(isnan(a, s), literal(nan, dtype), a, s);
  result = where(isposinf(a, s), literal(posinf.value_or(largest), dtype), result, s);
  return where(isneginf(a, s), literal(neginf.value_or(-largest), dtype), result, s);
}

array where(const array& condition, const array& x, const array& y, StreamOrDevice s) {
  const Stream stream = to_stream(s);
  const Dtype dtype = promote_types(x.dtype(), y.dtype());
  Shape shape =
      broadcast_shapes("where", condition.shape(), broadcast_shapes("where", x.shape(), y.shape()));
  Inputs inputs = nodes::inputs_of(astype(condition, bool_, stream), astype(x, dtype, stream),
                                   astype(y, dtype, stream));
  return array(make_node(primitives::elementwise, std::move(shape), dtype, stream,
                         std::move(inputs), {static_cast<int64_t>(Op::select)}));
}

array stop_gradient(const array& a, StreamOrDevice s) {
  return array(make_node(primitives::stop_gradient, a.shape(), a.dtype(), to_stream(s),
                         nodes::inputs_of(a)));
}

}  // namespace mlx_like
