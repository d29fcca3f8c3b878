#include <sstream>

#include "mlx_like/graph/function_call.h"
#include "tests/cpp/ops/checks.h"

using namespace mlx_like;
using namespace mlx_like::testing;

namespace {

using Arrays = std::vector<array>;

/// How many nodes lie on the way through the first inputs, with a compiled call as its operations.
int depth_of(const array& a) {
  CallViewer viewer;
  int depth = 0;
  for (const Node* node = viewer.see(a.node()); !node->inputs.empty(); ++depth)
    node = node->inputs[0].get();
  return depth;
}

}  // namespace

TEST_CASE("jvp and vmap take functions of one array, of two and of a list") {
  const UnaryFunction cube = [](const array& x) { return x * x * x; };
  CHECK(values(jvp(cube, array({1.0f, 2.0f}), ones({2})).second) == Values{3, 12});
  CHECK(values(vmap(grad(cube))(counting({3}))) == Values{0, 3, 12});

  const auto dot = [](const array& a, const array& b) { return sum(a * b); };
  CHECK(values(vmap(dot, 1, -1)(counting({2, 3}), ones({2}))) == Values{3, 5, 7});

  const auto both = [](const Arrays& x) { return Arrays{x[0] + x[1], x[1]}; };
  const Arrays results = vmap(both, {0, -1}, {1, -1})({counting({2, 3}), ones({3})});
  CHECK(type(results[0]) == "float32(3, 2)");
  CHECK(type(results[1]) == "float32(3,)");
  CHECK_THROWS_AS(vmap(cube, 1)(ones({2})), AxisError);
}

TEST_CASE("a compiled function is called once, unless compilation is disabled") {
  int calls = 0;
  const Function doubled = compile(
      [&](const Arrays& x) {
        ++calls;
        return Arrays{x[0] * 2};
      },
      /*shapeless=*/true);
  enable_compile();
  CHECK(values(doubled({counting({2})})[0]) == Values{0, 2});
  CHECK(values(doubled({counting({3})})[0]) == Values{0, 2, 4});
  CHECK(calls == 1);
  disable_compile();
  doubled({counting({3})});
  enable_compile();
  CHECK(calls == 2);
}

TEST_CASE("each transform uses its own rule of a custom function") {
  const Function product = [](const Arrays& x) { return Arrays{x[0] * x[1]}; };
  const VjpRule backwards = [](const Arrays&, const Arrays& g, const Arrays& y) {
    return Arrays{g[0] * 10, y[0]};
  };
  const JvpRule forwards = [](const Arrays&, const Arrays& t, const std::vector<int>& positions) {
    CHECK(positions == std::vector{1});
    return Arrays{t[0] * 20};
  };
  const VmapRule mapped = [](const Arrays& x, const std::vector<int>& axes) {
    return std::pair(Arrays{x[0] + x[1]}, std::vector{axes[0]});
  };
  const Function f = custom_function(product, backwards, forwards, mapped);
  const array two(2.0f);
  const array three(3.0f);
  CHECK(values(f({two, three})[0]) == Values{6});
  CHECK(values(stack(vjp(f, {two, three}, {two}).second)) == Values{20, 6});
  const UnaryFunction of_second = [&](const array& y) { return f({two, y})[0]; };
  CHECK(values(jvp(of_second, three, two).second) == Values{40});
  CHECK(values(vmap(f, {0, -1})({counting({2}), three})[0]) == Values{3, 4});
  CHECK(values(vjp(custom_vjp(product, backwards), {two, three}, {two}).second[0]) == Values{20});
}

TEST_CASE("a graph is written with the names that it is given") {
  const array y = depends({exp(array(1.0f))}, {ones({2})})[0];
  NodeNamer namer;
  namer.set_name(y, "result");
  std::ostringstream out;
  export_to_dot(out, namer, {y});
  CHECK_THAT(out.str(), Catch::Contains("result = depends") && Catch::Contains("exp"));
}

TEST_CASE("no transform recurses over a chain of a million ops") {
  constexpr int kLength = 1'000'000;
  const Function chain = [](const Arrays& x) {
    array y = x[0];
    for (int i = 0; i < kLength; ++i) y = -y;
    return Arrays{y};
  };
  const Arrays x{ones({2})};
  CHECK(depth_of(vjp(chain, x, x).second[0]) >= kLength);
  CHECK(depth_of(jvp(chain, x, x).second[0]) >= kLength);
  CHECK(depth_of(vmap(chain)(x)[0]) >= kLength);
  CHECK(depth_of(compile(chain, /*shapeless=*/true)(x)[0]) >= kLength);
  CHECK(depth_of(vjp(checkpoint(chain), x, x).second[0]) >= kLength);
}
