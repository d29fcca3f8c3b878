#include <catch2/catch.hpp>

#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <utility>

#include "mlx_like/plan/key/walk.h"
#include "mlx_like/runtime/host/locks.h"
#include "mlx_like/transforms/autodiff.h"
#include "tests/cpp/support/helpers.h"

using namespace mlx_like;
using namespace mlx_like::testing;

namespace {

constexpr int kSteps = 200;
/// A walk over so many pauses several times.
constexpr int kManySteps = 8000;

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

array counted_up_by(const array& one, array x, int steps) {
  for (int i = 0; i < steps; ++i) x = x + one;
  return x;
}

array evaluated(array x) {
  eval(x);
  return x;
}

/// The structure of a walk that does the work in each of its pauses, or none if it goes stale.
std::vector<uint64_t> structure_despite(const array& root, const std::function<void()>& work) {
  struct Stale : std::exception {};
  auto lock = locked(Lock::scheduling);
  plan::Walk walk;
  const auto unlocked_work = [&] {
    lock.unlock();
    work();
    lock.lock();
  };
  try {
    walk.run(std::vector{root.node().get()}, plan::Destination::anywhere, [&] {
      if (!walk.set_aside(unlocked_work)) throw Stale();
    });
  } catch (const Stale&) {
    return {};
  }
  return walk.structure;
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

TEST_CASE("a walk that pauses shares its leaves with other evaluations") {
  const array one = evaluated(ones({1}));
  const array y = counted_up_by(one, one, kManySteps);
  const std::vector<uint64_t> alone = structure_despite(y, [] {});
  int pauses = 0;
  const auto share = [&] {
    ++pauses;
    CHECK((zeros({1}) + one).item<float>() == 1.0f);
  };
  CHECK(structure_despite(y, share) == alone);
  CHECK_FALSE(alone.empty());
  CHECK(pauses > 2);
}

TEST_CASE("a walk goes stale if a node that it has met is evaluated in a pause") {
  // At the first pause it has finished the early one, and only entered the late one.
  const int steps = GENERATE(1, kManySteps - 1);
  const array one = evaluated(ones({1}));
  const array middle = counted_up_by(one, one, steps);
  const array y = counted_up_by(one, middle, kManySteps - steps);
  CHECK(structure_despite(y, [&] { eval(middle); }).empty());
  CHECK(y.item<float>() == kManySteps + 1);
}

TEST_CASE("a walk goes stale if a transform takes a node from behind a spent tracer") {
  array kept = ones({1});
  const auto keep_tracer = grad([&](const array& x) { return sum(kept = x); });
  keep_tracer(kept * 2.0f);
  const array y = counted_up(kept, kManySteps);
  CHECK(structure_despite(y, [&] { keep_tracer(kept); }).empty());
  CHECK(y.item<float>() == kManySteps + 2);
}

TEST_CASE("threads evaluate long graphs that overlap, beside small ones on the same leaves") {
  const array one = evaluated(ones({1}));
  std::atomic<bool> is_over = false;
  auto small = std::async(std::launch::async, [&] {
    bool is_right = true;
    while (!is_over) is_right &= (one + one).item<float>() == 2.0f;
    return is_right;
  });
  for (int round = 0; round < 6; ++round) {
    const array trunk = round % 2 == 0 ? one : counted_up_by(one, zeros({1}), kManySteps);
    const auto branch = [&](int count) { return counted_up_by(one, trunk, count).item<float>(); };
    auto other = std::async(std::launch::async, branch, kManySteps);
    const int steps = kManySteps + round / 2;
    const float own = branch(steps);
    const float base = trunk.item<float>();
    CHECK(own == base + static_cast<float>(steps));
    CHECK(other.get() == base + kManySteps);
  }
  is_over = true;
  CHECK(small.get());
}
