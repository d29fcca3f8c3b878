#include <catch2/catch.hpp>

#include <chrono>
#include <functional>
#include <future>
#include <utility>

#include "tests/cpp/support/helpers.h"

using namespace mlx_like;
using namespace mlx_like::testing;

namespace {

constexpr int kSteps = 200;

/// Another thread's work, which the planner starts and waits for when it next meets `pausing`.
struct Meanwhile {
  static inline Meanwhile* next = nullptr;

  explicit Meanwhile(std::function<void()> work) : work(std::move(work)) { next = this; }
  ~Meanwhile() { next = nullptr; }

  void run() {
    done = std::async(std::launch::async, work);
    has_ended = done.wait_for(std::chrono::seconds(30)) == std::future_status::ready;
  }

  std::function<void()> work;
  std::future<void> done;
  bool has_ended = false;
};

array pausing(const array& x) {
  static constexpr Primitive kPausing{
      "pausing", Primitive::Kind::call, [](const Node& call) {
        if (Meanwhile* meanwhile = std::exchange(Meanwhile::next, nullptr)) meanwhile->run();
        return negative(array(call.inputs[0]), call.stream).node();
      }};
  return array(make_node(kPausing, x.shape(), x.dtype(), to_stream({}), {x.node()}));
}

array counted_up(array x, int steps) {
  for (int i = 0; i < steps; ++i) x = x + 1.0f;
  return x;
}

}  // namespace

TEST_CASE("another thread evaluates while a large graph is planned") {
  float other = 0;
  const array y = pausing(counted_up(counting({1}), kSteps));
  const Meanwhile meanwhile([&] { other = sum(counting({4}) * 2.0f).item<float>(); });
  CHECK(y.item<float>() == -kSteps);
  REQUIRE(meanwhile.has_ended);
  CHECK(other == 12.0f);
}

TEST_CASE("another thread may evaluate a part of the graph that is being planned") {
  const array middle = counted_up(counting({1}), kSteps);
  const array y = counted_up(pausing(middle), kSteps + 1);
  const Meanwhile meanwhile([&] { eval(middle); });
  CHECK(y.item<float>() == 1.0f);
  CHECK(meanwhile.has_ended);
}

TEST_CASE("another thread may evaluate all of the graph that is being planned") {
  const array y = counted_up(pausing(counting({1})), kSteps + 2);
  const Meanwhile meanwhile([&] { eval(y); });
  CHECK(y.item<float>() == kSteps + 2);
  CHECK(meanwhile.has_ended);
}
