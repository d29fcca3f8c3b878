#include "tests/cpp/ops/checks.h"

using namespace mlx_like;
using namespace mlx_like::testing;
using Catch::StartsWith;

namespace {

/// A scalar that weighs each element of the result differently, and is not linear in it.
UnaryFunction as_loss(const UnaryFunction& f) {
  return [f](const array& x) {
    const array y = f(x);
    return sum(sin(y) * irregular(y.shape(), 5));
  };
}

/// Compares the gradient along one direction with a central difference.
void check_slope(const UnaryFunction& loss, const array& x) {
  constexpr double kStep = 1e-6;
  const array direction = irregular(x.shape(), 9);
  const array gradient = grad(loss)(x);
  REQUIRE(type(gradient) == type(x));
  const double above = loss(x + kStep * direction).item<double>();
  const double below = loss(x - kStep * direction).item<double>();
  CHECK(sum(gradient * direction).item<double>() ==
        Approx((above - below) / (2 * kStep)).margin(1e-7).epsilon(1e-5));
}

void check_two_orders(const char* name, const UnaryFunction& f, const array& x) {
  INFO(name);
  check_slope(as_loss(f), x);
  INFO("second order");
  check_slope(as_loss(grad(as_loss(f))), x);
}

Values slopes(const UnaryFunction& f, const array& x) {
  return values(grad([&](const array& a) { return sum(f(a)); })(x));
}

}  // namespace

#define CHECK_GRADIENTS(expression) \
  check_two_orders(                 \
      #expression, [&](const array& x) { return expression; }, point)

TEST_CASE("unary gradients match finite differences") {
  const array point = 0.5 + 0.3 * irregular({5});
  CHECK_GRADIENTS(abs(x - 0.5));
  CHECK_GRADIENTS(arccosh(x + 1));
  CHECK_GRADIENTS(x * floor(3 * x));
  CHECK_GRADIENTS(negative(x));
  CHECK_GRADIENTS(sqrt(x));
  CHECK_GRADIENTS(rsqrt(x));
  CHECK_GRADIENTS(exp(x));
  CHECK_GRADIENTS(expm1(x));
  CHECK_GRADIENTS(log(x));
  CHECK_GRADIENTS(log2(x));
  CHECK_GRADIENTS(log10(x));
  CHECK_GRADIENTS(log1p(x));
  CHECK_GRADIENTS(sigmoid(x));
  CHECK_GRADIENTS(erf(x));
  CHECK_GRADIENTS(erfinv(x));
  CHECK_GRADIENTS(sin(x));
  CHECK_GRADIENTS(cos(x));
  CHECK_GRADIENTS(tan(x));
  CHECK_GRADIENTS(sinh(x));
  CHECK_GRADIENTS(cosh(x));
  CHECK_GRADIENTS(tanh(x));
  CHECK_GRADIENTS(arcsin(x));
  CHECK_GRADIENTS(arccos(x));
  CHECK_GRADIENTS(arctan(x));
  CHECK_GRADIENTS(arcsinh(x));
  CHECK_GRADIENTS(arctanh(x));
  CHECK_GRADIENTS(reciprocal(x));
}

TEST_CASE("binary gradients match finite differences, through broadcasts of both operands") {
  const array point = 1 + 0.6 * irregular({2, 3});
  const auto other = [](const array& x) { return expand_dims(0.9 * flip(x), 1); };
  CHECK_GRADIENTS(add(x, other(x)));
  CHECK_GRADIENTS(subtract(x, other(x)));
  CHECK_GRADIENTS(multiply(x, other(x)));
  CHECK_GRADIENTS(divide(x, other(x)));
  CHECK_GRADIENTS(remainder(x, other(x)));
  CHECK_GRADIENTS(power(x, other(x)));
  CHECK_GRADIENTS(maximum(x, other(x)));
  CHECK_GRADIENTS(minimum(x, other(x)));
  CHECK_GRADIENTS(logaddexp(x, other(x)));
  CHECK_GRADIENTS(arctan2(x, other(x)));
  CHECK_GRADIENTS(where(x > 1, x, other(x)));
  CHECK_GRADIENTS(power(x, array(3)));
}

TEST_CASE("gradients of views and indexing match finite differences") {
  const array point = irregular({3, 4});
  const array rows({2, 0, 2});
  CHECK_GRADIENTS(transpose(reshape(x, {2, 3, 2}), {1, 2, 0}));
  CHECK_GRADIENTS(contiguous(broadcast_to(expand_dims(x, 1), {2, 3, 2, 4})));
  CHECK_GRADIENTS(slice(x, {2, 1}, {0, 4}, {-1, 2}));
  CHECK_GRADIENTS(slice_update(x, take(x, 0, 1), {1, 3}, {2, 0}, {1, -1}));
  CHECK_GRADIENTS(concatenate({x, ones({3, 1}), x * x}, 1));
  CHECK_GRADIENTS(pad(x, 2, array(0), "reflect"));
  CHECK_GRADIENTS(take(x, rows, 1));
  CHECK_GRADIENTS(take_along_axis(x, reshape(rows, {3, 1}), 1));
  CHECK_GRADIENTS(scatter(x, {rows}, cos(3 * x), {0}));
  CHECK_GRADIENTS(scatter_add(x, {rows}, cos(3 * x), {0}));
  CHECK_GRADIENTS(scatter_prod(x, {rows}, cos(3 * x), {0}));
  CHECK_GRADIENTS(scatter_max(x, {rows}, cos(3 * x), {0}));
  CHECK_GRADIENTS(scatter_min(x, {rows}, cos(3 * x), {0}));
}

TEST_CASE("gradients of reductions and compositions match finite differences") {
  const array point = irregular({3, 4});
  const array mask({1.0, 0.0, 1.0, 1.0});
  CHECK_GRADIENTS(sum(x, 0));
  CHECK_GRADIENTS(prod(x, 1));
  CHECK_GRADIENTS(prod(x - point * (1 - mask), 1));
  CHECK_GRADIENTS(max(x, 1) + min(x));
  CHECK_GRADIENTS(mean(x, 1));
  CHECK_GRADIENTS(mlx_like::std(x, 0));
  CHECK_GRADIENTS(logsumexp(x, 1));
  CHECK_GRADIENTS(softmax(x, 0));
  CHECK_GRADIENTS(fast::rms_norm(x, take(x, 0, 0), 1e-3f));
  CHECK_GRADIENTS(fast::layer_norm(x, take(x, 0, 0), take(x, 1, 0), 1e-3f));
  CHECK_GRADIENTS(random::normal({3, 4}, float64, x, exp(x), random::key(1)));
}

TEST_CASE("gradients of products and attention match finite differences") {
  const array point = irregular({1, 2, 3, 3});
  const auto head = [](const array& x) { return slice(x, {0, 1, 0, 0}, {1, 2, 3, 3}); };
  CHECK_GRADIENTS(matmul(x, head(x)));
  CHECK_GRADIENTS(matmul(x, squeeze(head(x))));
  CHECK_GRADIENTS(matmul(diagonal(squeeze(head(x))), x));
  CHECK_GRADIENTS(fast::scaled_dot_product_attention(x, x, x, 0.5f, "causal"));
  CHECK_GRADIENTS(fast::scaled_dot_product_attention(x, head(x), cos(head(x)), 0.5f, "array", x,
                                                     sum(x, {0, 2, 3})));
}

TEST_CASE("ties and kinks get MLX's slopes") {
  const array x({0.0, 1.0, 1.0});
  CHECK(slopes([](const array& a) { return maximum(a, array(0)); }, x) == Values{0, 1, 1});
  CHECK(slopes([](const array& a) { return maximum(array(0), a); }, x) == Values{1, 1, 1});
  CHECK(slopes([](const array& a) { return abs(a); }, x) == Values{0, 1, 1});
  CHECK(slopes([](const array& a) { return max(a); }, x) == Values{0, 0.5, 0.5});
  CHECK(slopes([](const array& a) { return prod(a); }, x) == Values{1, 0, 0});
  CHECK(slopes([](const array& a) { return power(a, array(0)); }, x) == Values{0, 0, 0});
}

TEST_CASE("constants, indices and unused arguments have zero gradient") {
  const array x({2.0, 3.0});
  CHECK(slopes([](const array& a) { return a * stop_gradient(a); }, x) == Values{2, 3});
  CHECK(slopes([](const array& a) { return take(a, argmax(a)); }, x) == Values{0, 1});
  CHECK(slopes([](const array& a) { return astype(a, int32) * 1.0; }, x) == Values{0, 0});
  CHECK(slopes([&](const array& /*a*/) { return x; }, x) == Values{0, 0});
}

TEST_CASE("a complex cotangent is multiplied by the conjugate derivative") {
  const array z(complex64_t(1, 2));
  const auto pulled = [&](const UnaryFunction& f, const array& g) {
    return vjp(f, z, g).second.item<complex64_t>();
  };
  CHECK(pulled([](const array& a) { return a * a; }, array(complex64_t(1, 1))) ==
        complex64_t(6, -2));
  CHECK(pulled([](const array& a) { return imag(a); }, array(1.0f)) == complex64_t(0, 1));
  CHECK(pulled([](const array& a) { return conjugate(a); }, z) == complex64_t(1, -2));
}

TEST_CASE("a gradient has its argument's dtype, and runs on the stream of what it differentiates") {
  const Stream stream = new_stream(Device::cpu);
  const Stream before = to_stream({});
  const array gradient = grad([&](const array& x) {
    return sum(exp(astype(x, float32, stream), stream), stream);
  })(zeros({2}, bfloat16));
  CHECK(type(gradient) == "bfloat16(2,)");
  CHECK(gradient.node()->stream == stream);
  CHECK(to_stream({}) == before);
}

TEST_CASE("one array passed twice gets a gradient for each place") {
  const array x(3.0f);
  const auto f = [](const std::vector<array>& a) {
    return std::vector{a[0] * a[0] * a[1], a[1] + 1};
  };
  const auto [outputs, gradients] = value_and_grad(f, {-1, 0})({x, x});
  CHECK(values(stack(outputs)) == Values{27, 4});
  CHECK(values(stack(gradients)) == Values{9, 18});
  CHECK(values(stack(vjp(f, {x, x}, {array(1.0f), array(2.0f)}).second)) == Values{18, 11});
}

TEST_CASE("an inner gradient treats a captured outer argument as constant") {
  const auto outer = [](const array& x) {
    return x * grad([&](const array& y) { return x + y; })(x);
  };
  CHECK(grad(outer)(array(5.0f)).item<float>() == 1);
}

TEST_CASE("a function may evaluate its intermediates, at any order") {
  const auto f = [](const array& x) {
    const array y = x * x;
    const array weight = sum(softmax(stack({y, y})));
    return y.item<float>() > 1 && weight.item<float>() == 1 ? y * y * weight : y;
  };
  CHECK(grad(f)(array(2.0f)).item<float>() == 32);
  CHECK(grad(grad(f))(array(2.0f)).item<float>() == 48);
  CHECK(grad(grad(grad(f)))(array(2.0f)).item<float>() == 48);
}

TEST_CASE("a chain of 100,000 ops is differentiated without recursion") {
  const auto chain = [](const array& x) {
    array y = x;
    for (int i = 0; i < 100'000; ++i) y = y + x;
    return y;
  };
  CHECK(grad(chain)(array(1.0f)).item<float>() == 100'001);
}

TEST_CASE("transforms refuse results and arguments that do not fit") {
  const UnaryFunction same = [](const array& x) { return x; };
  const ScalarFunction first = [](const std::vector<array>& a) { return a[0]; };
  CHECK_THROWS_WITH(grad(same)(ones({2})),
                    "[grad] The function must return a scalar, but returned shape (2,).");
  CHECK_THROWS_WITH(vjp(same, ones({2}), ones({3})), StartsWith("[vjp] Output 0 has shape (2,)"));
  CHECK_THROWS_WITH(grad(first, 1)({array(1.0f)}), StartsWith("[grad] Argument 1 is out of range"));
  CHECK_THROWS_WITH(grad(first, {0, -1})({array(1.0f)}), "[grad] Argument -1 is named twice.");
}
