#include <catch2/catch.hpp>

#include "tests/cpp/support/helpers.h"

namespace mlx_like::testing {
namespace {

using Arrays = std::vector<array>;
using Catch::Contains;

/// (x², whether x is negative), with no rules. NaN makes its kernel throw.
class Square : public CustomPrimitive {
 public:
  std::string name() const override { return "square"; }

  std::vector<Output> outputs(const Arrays& inputs) const override {
    return {{inputs[0].shape(), float32}, {inputs[0].shape(), bool_}};
  }

  void run(Device /*device*/, Queue& /*queue*/, std::span<const Tensor> inputs,
           std::span<const Tensor> outputs) const override {
    ++runs;
    for (int64_t i = 0; i < element_count(inputs[0].shape); ++i) {
      const float x = reinterpret_cast<const float*>(inputs[0].data)[i];
      if (x != x) throw std::domain_error("not a number");
      reinterpret_cast<float*>(outputs[0].data)[i] = x * x;
      reinterpret_cast<bool*>(outputs[1].data)[i] = x < 0;
    }
  }

  mutable std::atomic<int> runs = 0;
};

class SquareWithRules : public Square {
 public:
  static array of(const array& x) {
    return apply_primitive(std::make_shared<SquareWithRules>(), {x})[0];
  }

  Arrays vjp(const Arrays& inputs, const Arrays& cotangents, const Arrays& /*outputs*/,
             const Stream& s) const override {
    return {multiply(2 * inputs[0], cotangents[0], s)};
  }

  Arrays jvp(const Arrays& inputs, const Arrays& tangents, const std::vector<int>& /*positions*/,
             const Stream& s) const override {
    return {multiply(2 * inputs[0], tangents[0], s), zeros(inputs[0].shape(), bool_, s)};
  }

  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs, const std::vector<int>& axes,
                                           const Stream& s) const override {
    return {apply_primitive(std::make_shared<SquareWithRules>(), inputs, s), {axes[0], axes[0]}};
  }
};

array bare_square(const array& x) { return apply_primitive(std::make_shared<Square>(), {x})[0]; }

TEST_CASE("a custom primitive runs once for all its outputs, on row-major inputs") {
  const auto primitive = std::make_shared<Square>();
  const Arrays outputs = apply_primitive(primitive, {transpose(counting({2, 2}) - 1)});
  CHECK(primitive->runs == 0);
  CHECK(floats(outputs[0]) == Floats{1, 1, 0, 4});
  CHECK(floats(outputs[1]) == Floats{1, 0, 0, 0});
  CHECK(primitive->runs == 1);
}

TEST_CASE("every transform takes a custom primitive") {
  const UnaryFunction f = SquareWithRules::of;
  const array x({1.0f, -3.0f});
  CHECK(floats(vjp(f, x, array({1.0f, 10.0f})).second) == Floats{2, -60});
  CHECK(floats(jvp(f, x, array({1.0f, 10.0f})).second) == Floats{2, -60});
  CHECK(grad(grad(f))(array(5.0f)).item<float>() == 2);
  CHECK(floats(vmap(f)(x)) == Floats{1, 9});
  CHECK(floats(vmap(grad(f))(x)) == Floats{2, -6});

  const Function compiled = compile([&](const Arrays& xs) { return Arrays{f(xs[0])}; });
  CHECK(floats(compiled({x})[0]) == Floats{1, 9});
  CHECK(floats(compiled({x + 1})[0]) == Floats{4, 4});
  CHECK(floats(vjp(compiled, {x}, {ones({2})}).second[0]) == Floats{2, -6});
}

TEST_CASE("a transform names the rule that a custom primitive lacks") {
  const UnaryFunction f = bare_square;
  CHECK_THAT(error_of([&] { grad(f)(array(1.0f)); }), Contains("[vjp] The primitive 'square'"));
  CHECK_THAT(error_of([&] { jvp(f, array(1.0f), array(1.0f)); }), Contains("CustomPrimitive::jvp"));
  CHECK_THAT(error_of([&] { vmap(f)(ones({2})); }), Contains("CustomPrimitive::vmap"));
}

TEST_CASE("a custom primitive's exception reaches only the readers of its outputs") {
  const array spoiled = bare_square(array(std::numeric_limits<float>::quiet_NaN())) + 1;
  CHECK_THROWS_AS(spoiled.eval(), std::domain_error);
  CHECK(bare_square(array(3.0f)).item<float>() == 9);
}

TEST_CASE("a custom primitive refuses a stream that it has no kernel for") {
  CHECK_THAT(error_of([] { apply_primitive(nullptr, {}); }), Contains("null"));
  CHECK(device_of(bare_square(array(1.0f))) == Device::cpu);
  if (!is_available(Device::gpu)) return;
  const auto on_gpu = [] { apply_primitive(std::make_shared<Square>(), {ones({})}, Device::gpu); };
  CHECK_THAT(error_of(on_gpu), Contains("[square] It has no kernel for Device(gpu, 0)"));
}

}  // namespace
}  // namespace mlx_like::testing
