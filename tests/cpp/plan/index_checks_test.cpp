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

TEST_CASE("a bad index is reported also where its value cannot matter") {
  CHECK_THROWS_AS(argmax(take(counting({2}), array({5}))).eval(), IndexError);
}

TEST_CASE("an unsigned index is quoted as it was given") {
  CHECK_THROWS_WITH(take(counting({2}), array({UINT64_MAX})).eval(),
                    Catch::Contains("18446744073709551615"));
}

TEST_CASE("a host call does not run on what a bad index has spoiled") {
  const auto calls = std::make_shared<std::atomic<int>>(0);
  const auto copy = [calls](const std::vector<array>& inputs) { return ++*calls, inputs; };
  const array picked = take(counting({4}), array({1, 99}));
  if (GENERATE(false, true)) async_eval(picked);
  CHECK_THROWS_AS(host_call(copy, {picked}, {{2}}, {float32})[0].eval(), IndexError);
  CHECK(*calls == 0);
}

TEST_CASE("a long chain of checked values, all of them held, shares its checks") {
  const array next({1, 2, 0});
  std::vector<array> chain{array({0, 1})};
  for (int i = 0; i < 5000; ++i)
    chain.push_back(take(next, i == 4000 ? chain.back() + 3 : chain.back()));
  async_eval(chain);
  CHECK_THROWS_AS(chain.back().eval(), IndexError);
  CHECK(chain[4000].to_vector<int32_t>() == std::vector{1, 2});
}

TEST_CASE("synchronize reports a bad index that nobody has read") {
  const Stream stream = new_stream(default_device());
  async_eval(take(counting({4}), array({9}), stream));
  CHECK_THROWS_AS(synchronize(stream), IndexError);
  CHECK_NOTHROW(synchronize(stream));
}
