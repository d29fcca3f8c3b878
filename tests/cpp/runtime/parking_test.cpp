#include <catch2/catch.hpp>

#include "mlx_like/ops/host_call.h"
#include "tests/cpp/support/helpers.h"

using namespace mlx_like;
using namespace mlx_like::testing;

namespace {

/// Adds one on the GPU after each step on the CPU.
array hops(array x, int count, const Stream& gpu, const std::function<array(const array&)>& step) {
  for (int i = 0; i < count; ++i) x = add(step(x), array(1.0f), gpu);
  return x;
}

}  // namespace

TEST_CASE("warm hops park, and give the right values", "[gpu]") {
  const Stream gpu = new_stream(Device::gpu);
  const Stream cpu = new_stream(Device::cpu);
  const int64_t count = GENERATE(1, 256, 4096);
  const auto step = [&](const array& x) { return add(x, array(2.0f), cpu); };
  const auto run = [&] { return floats(hops(zeros({count}, gpu), 200, gpu, step)); };
  const Counted counted;
  CHECK(run() == Floats(count, 600.0f));
  for (int i = 0; i < 5; ++i) CHECK(run() == Floats(count, 600.0f));
  CHECK(counted["parks"] > 0);
}

TEST_CASE("warm hops on many streams go on beside new kernels and frees", "[gpu]") {
  std::vector<Floats> results(10);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (Floats& result : results) {
      threads.emplace_back([&] {
        const Stream gpu = default_stream(Device::gpu);
        const auto step = [](const array& x) { return add(x, array(2.0f), Device::cpu); };
        for (int i = 0; i < 20; ++i) result = floats(hops(zeros({4}), 50, gpu, step));
      });
    }
    for (int i = 0; i < 3; ++i) CHECK(loads_and_frees());
  }
  for (const Floats& result : results) CHECK(result == Floats(4, 150.0f));
}

TEST_CASE("nothing parks behind a product, long work, a host call or a failure", "[gpu]") {
  const Stream gpu = new_stream(Device::gpu);
  const Stream cpu = new_stream(Device::cpu);
  const array identity = eye(32, cpu);
  const array many = zeros({65'537}, cpu);
  const array huge = ones({int64_t{1} << 46}, cpu);
  eval(identity, many);
  std::function<array(const array&)> step;
  bool fails = false;
  SECTION("a product") {
    step = [&](const array& x) { return matmul(x, identity, cpu); };
  }
  SECTION("long work") {
    step = [&](const array& x) { return add(x, sum(multiply(many, max(x, cpu), cpu), cpu), cpu); };
  }
  SECTION("a host call") {
    const auto same = [](const std::vector<array>& inputs) { return inputs; };
    step = [&, same](const array& x) {
      return host_call(same, {x}, {{32, 32}}, {float32}, cpu)[0];
    };
  }
  SECTION("a failed input") {
    fails = true;
    CHECK_THROWS_AS(huge.eval(), OutOfMemory);
    step = [&](const array& x) { return add(x, slice(huge, {0}, {32}, cpu), cpu); };
  }
  const Counted counted;
  for (int i = 0; i < 4; ++i) {
    const array x = hops(zeros({32, 32}, gpu), 50, gpu, step);
    async_eval(x);
    if (i == 3) CHECK(loads_and_frees());
    if (fails) {
      CHECK_THROWS_AS(x.eval(), OutOfMemory);
    } else {
      CHECK(floats(x) == Floats(1024, 50.0f));
    }
  }
  CHECK(counted["parks"] == 0);
}

TEST_CASE("a warm hop does not park while an event or a host call is ahead of it", "[gpu]") {
  const Stream gpu = new_stream(Device::gpu);
  const Stream cpu = new_stream(Device::cpu);
  const Stream other = new_stream(Device::cpu);
  const auto queue_offset = [&] {
    const array offset = ones({4}, other);
    async_eval(offset);
    return offset;
  };
  const auto hop = [&](const array& offset) {
    return hops(zeros({4}, gpu), 1, gpu, [&](const array& x) { return add(x, offset, cpu); });
  };
  for (int i = 0; i < 3; ++i) hop(queue_offset()).eval();

  const Gate gate;
  const auto stuck = [event = gate.event()](const std::vector<array>&) {
    event.synchronize();
    return std::vector{array(0)};
  };
  const Stream ahead_on = GENERATE(true, false) ? cpu : other;
  std::optional<array> offset;
  if (ahead_on == cpu) (offset = queue_offset())->eval();
  SECTION("an event") { gate.event().wait(1, ahead_on); }
  SECTION("a host call") { async_eval(host_call(stuck, {}, {{}}, {int32}, ahead_on)); }
  if (!offset) offset = queue_offset();

  const Counted counted;
  const array x = hop(*offset);
  async_eval(x);
  CHECK(counted["plan_misses"] == 0);
  CHECK(eventually([&] { return counted["kernels"] > 0; }));
  CHECK(loads_and_frees());
  CHECK(counted["parks"] == 0);
  CHECK_FALSE(x.is_ready());
  gate.open();
  CHECK(floats(x) == Floats(4, 2.0f));
}
