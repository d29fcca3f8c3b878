#include <catch2/catch.hpp>

#include "mlx_like/base/error.h"
#include "tests/cpp/support/helpers.h"

using namespace mlx_like;
using namespace mlx_like::testing;

TEST_CASE("a bad index is reported with its value when the result is read") {
  const Device device = GENERATE(from_range(all_devices()));
  const array x = counting({5}, device);
  const array picked = take(x, array({1, -6}), device);
  CHECK_NOTHROW(async_eval(picked));
  CHECK_THROWS_AS(picked.eval(), IndexError);
  CHECK_THROWS_WITH(picked.eval(), Catch::Contains("-6") && Catch::Contains("extent 5"));
  CHECK_THROWS_AS(scatter_add(x, {array({5})}, array(1.0f), {0}, device).eval(), IndexError);
  CHECK(floats(take(x, array({-5, 4}), device)) == Floats{0, 4});
}

TEST_CASE("a bad index spoils its dependents in later plans, and nothing else") {
  const Stream stream = new_stream(default_device());
  const Gate gate(stream);
  const array x = exp(zeros({4}, stream), stream);
  const array bad = take(x, array({7}), stream);
  const array good = take(x, array({2}), stream);
  async_eval(bad, good);
  const array from_bad = negative(bad, Device::cpu);
  const array from_good = negative(good, Device::cpu);
  async_eval(from_bad, from_good);
  gate.open();
  CHECK(floats(x) == Floats(4, 1.0f));
  CHECK(floats(from_good) == Floats{-1});
  CHECK_THROWS_AS(from_bad.eval(), IndexError);
  CHECK_THROWS_AS((from_bad + good).eval(), IndexError);
}

TEST_CASE("each of many checks reaches its own result") {
  const array x = counting({4});
  std::vector<array> results;
  results.reserve(150);
  for (int i = 0; i < 150; ++i) results.push_back(take(x, array({i == 131 ? 4 : 3})));
  async_eval(results);
  CHECK_THROWS_AS(results[131].eval(), IndexError);
  results.erase(results.begin() + 131);
  CHECK_NOTHROW(eval(results));
}

TEST_CASE("slicing a bad index away does not hide it") {
  CHECK_THROWS_AS(slice(take(counting({4}), array({0, 9})), {0}, {1}).eval(), IndexError);
}

TEST_CASE("synchronize reports a bad index that nobody has read") {
  const Stream stream = new_stream(default_device());
  async_eval(take(counting({4}), array({9}), stream));
  CHECK_THROWS_AS(synchronize(stream), IndexError);
  CHECK_NOTHROW(synchronize(stream));
}
