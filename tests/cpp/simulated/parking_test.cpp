#include <catch2/catch.hpp>
#include <future>

#include "mlx_like/interop/foreign_streams.h"
#include "tests/cpp/simulated/pause.h"
#include "tests/cpp/support/helpers.h"

using namespace mlx_like;
using namespace mlx_like::testing;

namespace {

/// A GPU stream and a CPU stream, with a warm plan for a hop from the first to the second and back.
struct Lane {
  explicit Lane(int64_t count = 4) : count(count) {
    for (int i = 0; i < 2; ++i) hop().eval();
  }

  array hop() const { return square(add(ones({count}, gpu), array(2.0f), cpu), gpu); }

  int64_t count;
  Stream gpu = new_stream(Device::gpu);
  Stream cpu = new_stream(Device::cpu);
};

}  // namespace

TEST_CASE("a warm hop is with the device before its CPU step has run") {
  const Lane lane;
  simulated::take_park_counts();
  const Pause pause(0);
  const array x = lane.hop();
  async_eval(x);
  await_submission(lane.gpu);
  CHECK(simulated::take_park_counts().parks == 1);
  pause.resume();
  CHECK(floats(x) == Floats(4, 9.0f));
}

TEST_CASE("at most four streams are parked, and the others are held") {
  const std::vector<Lane> lanes(10);
  simulated::take_park_counts();
  for (int round = 0; round < 3; ++round) {
    const Counted counted;
    const Pause pause(0);
    std::vector<array> results;
    results.reserve(lanes.size());
    for (const Lane& lane : lanes) results.push_back(lane.hop());
    for (const array& x : results) async_eval(x);
    CHECK(eventually([&] { return counted["parks"] >= 4 && counted["kernels"] >= 14; }));
    pause.resume();
    for (const array& x : results) CHECK(floats(x) == Floats(4, 9.0f));
    CHECK(simulated::take_park_counts().most_parked == 4);
  }
}

TEST_CASE("a stream that another framework submits to never parks") {
  const Lane lane;
  cuda::export_stream(lane.gpu);
  simulated::take_park_counts();
  for (int i = 0; i < 200; ++i) CHECK(floats(lane.hop()) == Floats(4, 9.0f));
  CHECK(simulated::take_park_counts().parks == 0);
}

TEST_CASE("a failed launch ahead of a warm hop reaches the hop's result") {
  const Lane lane;
  for (int i = 0; i < 50; ++i) {
    simulated::fail_run(i % 2);
    CHECK_THROWS_WITH(lane.hop().eval(), Catch::Contains("The launch failed"));
    CHECK(floats(lane.hop()) == Floats(4, 9.0f));
  }
}

TEST_CASE("a stream may be dropped while it is parked") {
  std::optional<Lane> lane(std::in_place);
  const Pause pause(0);
  const array x = lane->hop();
  async_eval(x);
  await_submission(lane->gpu);
  lane.reset();
  pause.resume();
  CHECK(floats(x) == Floats(4, 9.0f));
}

TEST_CASE("the simulated driver loads and frees nothing while a stream is parked") {
  const Stream parked = new_stream(Device::gpu);
  const Stream other = new_stream(Device::gpu);
  ones({1 << 20}, other).eval();
  cuda::export_stream(parked);
  std::future<void> blocked;
  const Gate gate(parked);
  ones({4}, other).eval();
  SECTION("a load") {
    blocked = std::async(std::launch::async, [&] { from_a_new_kernel({4}, other).eval(); });
  }
  SECTION("a free") { blocked = std::async(std::launch::async, clear_cache); }
  CHECK(blocked.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout);
  gate.open();
  CHECK_NOTHROW(blocked.get());
}
