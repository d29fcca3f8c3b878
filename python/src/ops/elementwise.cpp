#include <map>

#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/logic.h"
#include "python/src/array/operands.h"
#include "python/src/binding/function.h"

namespace mlx_like::python {
namespace {

using Unary = array (*)(const array&, StreamOrDevice);
using Binary = array (*)(const array&, const array&, StreamOrDevice);
using Weak = array (*)(Argument, Argument, StreamOrDevice);

template <Binary kOp>
array weak(Argument a, Argument b, StreamOrDevice s) {
  const auto [x, y] = operands_from(a, b);
  return kOp(x, y, s);
}

std::optional<array> bound_beside(Argument bound, const array& a) {
  if (bound.is_none()) return std::nullopt;
  return operand_beside(bound, a.dtype());
}

Definition def_unary(nb::module_& m, std::string_view name, std::string_view doc, Unary function) {
  return def(m, concat(name, "(a, /, *, stream=None)"), doc, function);
}

Definition def_binary(nb::module_& m, std::string_view name, std::string_view doc, Weak function) {
  return def(m, concat(name, "(a, b, /, *, stream=None)"), doc, function);
}

void bind_plain_ops(nb::module_& m) {
  std::map<std::string_view, Definition> bound;
#define MLX_LIKE_OP(...)
#define MLX_LIKE_DEF_1(name, doc) def_unary(m, #name, doc, name)
#define MLX_LIKE_DEF_2(name, doc) def_binary(m, #name, doc, weak<name>)
#define MLX_LIKE_PLAIN_OP(name, arity, domain, result, cost, doc) \
  bound.emplace(#name, MLX_LIKE_DEF_##arity(name, doc));
#include "mlx_like/base/elementwise.def"
#undef MLX_LIKE_DEF_2
#undef MLX_LIKE_DEF_1
#undef MLX_LIKE_OP

  for (const char* name : {"sqrt", "rsqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos"}) {
    bound.at(name).method();
  }
  for (const char* name : {"sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2"}) {
    bound.at(concat("arc", name)).alias(concat("a", name).c_str());
  }
}

void bind_unary(nb::module_& m) {
  const auto op = [&m](std::string_view name, std::string_view doc, Unary function) {
    return def_unary(m, name, doc, function);
  };
  op("abs", "The magnitude of each element.", abs).method();
  op("negative", "Each element with its sign changed.", negative);
  op("positive", "The same values.", positive);
  op("sign", "-1, 0 or 1 for each element.", sign);
  op("square", "Each element times itself.", square).method();
  op("reciprocal", "One over each element.", reciprocal).method();
  op("floor", "Rounds each element down.", floor);
  op("ceil", "Rounds each element up.", ceil);
  op("trunc", "Rounds each element towards zero.", trunc);
  op("real", "The real part of each element.", real);
  op("imag", "The imaginary part of each element.", imag);
  op("degrees", "Angles in radians, as degrees.", degrees);
  op("radians", "Angles in degrees, as radians.", radians);
  op("logical_not", "Whether each element is zero.", logical_not);
  op("stop_gradient", "The same values, which differentiation treats as constant.", stop_gradient);

  const auto named = [&m](std::string_view name, std::string_view doc, Unary function) {
    return def(m, concat(name, "(a, *, stream=None)"), doc, function);
  };
  named("conj", "The complex conjugate of each element.", conjugate).alias("conjugate").method();
  named("bitwise_invert", "Flips every bit.", bitwise_invert);
  named("isnan", "Whether each element is NaN.", isnan);
  named("isinf", "Whether each element is infinite.", isinf);
  named("isfinite", "Whether each element is neither infinite nor NaN.", isfinite);
  named("isposinf", "Whether each element is +inf.", isposinf);
  named("isneginf", "Whether each element is -inf.", isneginf);
}

void bind_binary(nb::module_& m) {
  const auto op = [&m](std::string_view name, std::string_view doc, Weak function) {
    return def_binary(m, name, doc, function);
  };
  op("power", "a ** b.", weak<power>).alias("pow");
  op("logaddexp", "log(exp(a) + exp(b)), without overflow.", weak<logaddexp>);
  op("logical_and", "Whether both are nonzero.", weak<logical_and>);
  op("logical_or", "Whether either is nonzero.", weak<logical_or>);
  op("logical_xor", "Whether exactly one is nonzero.", weak<logical_xor>);

  const auto named = [&m](std::string_view name, std::string_view doc, Weak function) {
    return def(m, concat(name, "(a, b, *, stream=None)"), doc, function);
  };
  named("add", "a + b.", weak<add>);
  named("subtract", "a - b.", weak<subtract>);
  named("multiply", "a * b.", weak<multiply>);
  named("divide", "a / b. Integers give float32.", weak<divide>);
  named("floor_divide", "a // b, rounded down as in Python.", weak<floor_divide>);
  named("remainder", "a % b, which has the sign of b.", weak<remainder>);
  named("bitwise_and", "a & b.", weak<bitwise_and>);
  named("bitwise_or", "a | b.", weak<bitwise_or>);
  named("bitwise_xor", "a ^ b.", weak<bitwise_xor>);
  named("left_shift", "a << b.", weak<left_shift>).alias("bitwise_left_shift");
  named("right_shift", "a >> b.", weak<right_shift>).alias("bitwise_right_shift");
  named("equal", "a == b.", weak<equal>);
  named("not_equal", "a != b.", weak<not_equal>);
  named("less", "a < b.", weak<less>);
  named("less_equal", "a <= b.", weak<less_equal>);
  named("greater", "a > b.", weak<greater>);
  named("greater_equal", "a >= b.", weak<greater_equal>);
}

}  // namespace

void bind_elementwise(nb::module_& m) {
  bind_plain_ops(m);
  bind_unary(m);
  bind_binary(m);

  def(m, "astype(a, /, dtype, *, stream=None)", "The values converted to another dtype.", astype);
  def(array_class(), "astype(self, /, dtype, stream=None)",
      "The values converted to another dtype.", astype);
  def(m, "view(a, dtype, *, stream=None)",
      "The same bytes read as another dtype. If the sizes differ, the last axis grows or shrinks.",
      view)
      .method();
  def(m, "round(a, /, decimals=0, *, stream=None)",
      "Rounds to this many decimal places. A tie goes to the even neighbour.",
      [](const array& a, int decimals, StreamOrDevice s) { return round(a, decimals, s); })
      .method();
  def(m, "divmod(a, b, *, stream=None)", "[a // b, a % b].",
      [](Argument a, Argument b, StreamOrDevice s) {
        const auto [x, y] = operands_from(a, b);
        return divmod(x, y, s);
      });
  def(m, "clip(a, /, a_min: Operand | None, a_max: Operand | None, *, stream=None)",
      "Limits the values to lie between the bounds, of which one may be None.",
      [](const array& a, Argument low, Argument high, StreamOrDevice s) {
        return clip(a, bound_beside(low, a), bound_beside(high, a), s);
      });
  def(m, "nan_to_num(a, nan=0, posinf=None, neginf=None, *, stream=None)",
      "Replaces NaN and the infinities, the latter by default with the dtype's extremes.",
      nan_to_num);
  def(m, "where(condition, x, y, /, *, stream=None)",
      "`x` where the condition is nonzero, else `y`.",
      [](const array& condition, Argument x, Argument y, StreamOrDevice s) {
        const auto [chosen, otherwise] = operands_from(x, y);
        return where(condition, chosen, otherwise, s);
      });
  def(m, "isclose(a, b, /, rtol=1e-05, atol=1e-08, *, equal_nan=False, stream=None)",
      "Whether abs(a - b) <= atol + rtol * abs(b), for each pair.", isclose);
  def(m, "allclose(a, b, /, rtol=1e-05, atol=1e-08, *, equal_nan=False, stream=None)",
      "Whether `isclose` holds for every pair.", allclose);
  def(m, "array_equal(a, b, *, equal_nan=False, stream=None)",
      "Whether the shapes and all values are equal. The dtypes may differ.",
      [](Argument a, Argument b, bool equal_nan, StreamOrDevice s) {
        const auto [x, y] = operands_from(a, b);
        return array_equal(x, y, equal_nan, s);
      });
}

}  // namespace mlx_like::python
