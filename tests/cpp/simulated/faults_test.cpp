#include <catch2/catch.hpp>
#include <future>

#include "mlx_like/base/error.h"
#include "mlx_like/interop/foreign_streams.h"
#include "mlx_like/runtime/memory.h"
#include "tests/cpp/simulated/pause.h"
#include "tests/cpp/support/helpers.h"
#include "tests/cpp/support/watchdog.h"
#include "tests/simulated/controls.h"

using namespace mlx_like;
using namespace mlx_like::testing;

namespace {

constexpr Device kSecondGpu{Device::gpu, 1};

struct Capacity {
  explicit Capacity(size_t bytes) { simulated::set_capacity(bytes); }
  ~Capacity() { simulated::set_capacity(simulated::kDefaultCapacity); }
};

}  // namespace

TEST_CASE("a failed launch marks its outputs and their dependents, and the stream goes on") {
  simulated::fail_run();
  const array bad = ones({100'000});
  async_eval(bad);
  const array on_cpu = negative(bad, Device::cpu);
  const array on_gpu = negative(bad, kSecondGpu);
  const array good = full({2}, 3.0f, kSecondGpu);
  async_eval(on_cpu, on_gpu, good);
  CHECK_THROWS_AS(bad.eval(), DeviceError);
  CHECK_THROWS_WITH(on_cpu.eval(), Catch::Contains("The launch failed"));
  CHECK_THROWS_AS(on_gpu.eval(), DeviceError);
  CHECK(floats(good + ones({2})) == Floats{4, 4});
  CHECK_NOTHROW(synchronize());
}

TEST_CASE("a full device frees its cached blocks before it gives up") {
  clear_cache();
  const Capacity capacity(64 << 20);
  for (int64_t mebibytes = 30; mebibytes < 50; mebibytes += 4) async_eval(ones({mebibytes << 18}));
  CHECK_NOTHROW(synchronize());
  CHECK_THROWS_AS(ones({int64_t{65} << 18}).eval(), OutOfMemory);
}

TEST_CASE("a full device waits for memory that another thread is freeing") {
  constexpr int64_t kCount = 10 << 20;
  clear_cache();
  const Capacity capacity(64 << 20);
  ones({kCount}).eval();
  const size_t cached = get_cache_memory();
  const Stream parked = new_stream(Device::gpu);
  cuda::export_stream(parked);
  std::future<void> cleared;
  const Gate gate(parked);
  await_submission(parked);
  cleared = std::async(std::launch::async, clear_cache);
  REQUIRE(eventually([&] { return get_cache_memory() < cached; }));

  const Counted counted;
  const bool spills = set_spilling(false);
  const array x = ones({kCount});
  async_eval(x);
  CHECK(eventually([&] { return counted["driver_allocations"] > 0; }));
  gate.open();
  CHECK_NOTHROW(x.eval());
  set_spilling(spills);
}

TEST_CASE("small arrays that fill a device spill to make room for a large one") {
  constexpr int64_t kCount = 16 << 10;
  clear_cache();
  const Capacity capacity(32 << 20);
  std::vector<array> small;
  small.reserve(600);
  for (int i = 0; i < 600; ++i) small.push_back(counting({kCount}));
  CHECK(max(counting({2 << 20})).item<float>() == (2 << 20) - 1);
  for (const array& x : small) REQUIRE(max(x).item<float>() == kCount - 1);
}

TEST_CASE("synchronize reports an upload that failed") {
  clear_cache();
  const Capacity capacity(16 << 20);
  const array x = ones({8 << 20}, Device::cpu);
  x.eval();
  const Stream stream = new_stream(Device::gpu);
  async_eval(max(x, stream));
  CHECK_THROWS_AS(synchronize(stream), OutOfMemory);
}

TEST_CASE("an upload that did not fit is tried again") {
  const array x = ones({8 << 20}, Device::cpu);
  clear_cache();
  {
    const Capacity capacity(16 << 20);
    x.eval();
    CHECK_THROWS_AS(max(x).eval(), OutOfMemory);
  }
  CHECK(max(x).item<float>() == 1.0f);
}

TEST_CASE("work that is with the device is not yet ready, and its consumers wait for it") {
  const Device consumer = GENERATE(from_range(all_devices()));
  const int64_t count = GENERATE(4, 100'000);
  const Stream producer = new_stream(kSecondGpu);
  const Pause pause(kSecondGpu.index);
  const array x = ones({count}, producer);
  const array y = negative(x, new_stream(consumer));
  async_eval(y);
  await_submission(producer);
  CHECK_FALSE(x.is_ready());
  CHECK_FALSE(y.is_ready());
  pause.resume();
  CHECK(floats(y) == Floats(count, -1.0f));
}

TEST_CASE("a block that the device still reads goes to no other stream") {
  const Stream reader = new_stream(kSecondGpu);
  const Pause pause(kSecondGpu.index);
  // The GPU reads the pinned value in place, after its task has let go of it.
  const array y = negative(full({64}, 5.0f, Device::cpu), reader);
  async_eval(y);
  await_submission(reader);
  for (int i = 0; i < 10; ++i) negative(full({64}, 9.0f, Device::cpu), Device::gpu).eval();
  pause.resume();
  CHECK(floats(y) == Floats(64, -5.0f));
}

TEST_CASE("a download that waits for a busy stream delays no other read") {
  const array done = counting({100'000}, kSecondGpu);
  const Stream busy = new_stream(kSecondGpu);
  const Pause pause(0);
  const array slow = add(ones({1}, Device::gpu), done, busy);
  async_eval(abs(slow, new_stream(Device::cpu)));
  await_submission(busy);
  CHECK(negative(done, kSecondGpu).data<float>()[3] == -3.0f);
  CHECK_FALSE(slow.is_ready());
}

TEST_CASE("a dead device wakes every kind of waiter with its error, and the CPU goes on",
          "[fatal]") {
  const Stream gpu = new_stream(kSecondGpu);
  const Stream parked = new_stream(kSecondGpu);
  const Stream cpu = new_stream(Device::cpu);
  const Stream hop = new_stream(Device::cpu);
  const Stream follower = new_stream(Device::cpu);
  const auto hop_and_back = [&] { return abs(negative(ones({4}, parked), hop), parked); };
  for (int i = 0; i < 2; ++i) hop_and_back().eval();

  const Pause pause(kSecondGpu.index);
  const array x = ones({4}, gpu);
  const array large = ones({100'000}, gpu);
  const array on_cpu = negative(x, cpu);
  const array on_other_gpu = negative(large, Device::gpu);
  const array after_park = hop_and_back();
  async_eval(after_park);
  async_eval(on_cpu, on_other_gpu);
  const Event event;
  event.signal(1, gpu);
  event.wait(1, follower);
  std::promise<void> callback;
  when_ready({x}, [&](const std::exception_ptr& error) {
    error ? callback.set_exception(error) : callback.set_value();
  });
  await_submission(gpu);
  await_submission(parked);

  std::map<std::string, std::future<void>> waiters;
  waiters["eval"] = std::async(std::launch::async, [&] { x.eval(); });
  waiters["download"] = std::async(std::launch::async, [&] { large.bytes(); });
  waiters["CPU consumer"] = std::async(std::launch::async, [&] { on_cpu.eval(); });
  waiters["GPU consumer"] = std::async(std::launch::async, [&] { on_other_gpu.eval(); });
  waiters["park"] = std::async(std::launch::async, [&] { after_park.eval(); });
  waiters["synchronize"] = std::async(std::launch::async, [&] { synchronize(gpu); });
  waiters["event"] = std::async(std::launch::async, [&] { event.synchronize(); });
  waiters["event's stream"] = std::async(std::launch::async, [&] { synchronize(follower); });
  waiters["when_ready"] = callback.get_future();
  simulated::kill(kSecondGpu.index);

  for (auto& waiter : waiters) {
    INFO(waiter.first);
    watch(concat("the waiter on a dead device: ", waiter.first));
    CHECK_THROWS_WITH(waiter.second.get(), Catch::Contains("has died"));
  }
  CHECK(x.is_ready());
  CHECK(after_park.is_ready());
  CHECK_THROWS_AS(ones({4}, kSecondGpu).eval(), DeviceError);
  for (const Stream& stream : {cpu, hop, follower})
    CHECK(floats(ones({2}, stream)) == Floats{1, 1});
  CHECK_NOTHROW(clear_cache());
}
