#include <catch2/catch.hpp>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/memory.h"
#include "tests/cpp/support/helpers.h"
#include "tests/simulated/controls.h"

using namespace mlx_like;
using namespace mlx_like::testing;

namespace {

constexpr Device kSecondGpu{Device::gpu, 1};

struct Pause {
  explicit Pause(int device) : device(device) { simulated::set_paused(device, true); }
  ~Pause() { resume(); }
  void resume() const { simulated::set_paused(device, false); }
  int device;
};

struct Capacity {
  explicit Capacity(size_t bytes) { simulated::set_capacity(bytes); }
  ~Capacity() { simulated::set_capacity(simulated::kDefaultCapacity); }
};

/// Blocks until the stream's thread has given its work to the device.
void await_submission(Stream stream) {
  const Event submitted;
  enqueue(stream, [submitted](Queue&) { submitted.signal(); });
  submitted.synchronize();
}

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

TEST_CASE("an upload that did not fit is tried again") {
  const array x = ones({8 << 20}, Device::cpu);
  x.eval();
  clear_cache();
  {
    const Capacity capacity(16 << 20);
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

TEST_CASE("a dead device wakes its waiters with an error, and the CPU goes on", "[fatal]") {
  const Pause pause(kSecondGpu.index);
  const array x = ones({4}, kSecondGpu);
  const array y = negative(x, Device::cpu);
  async_eval(y);
  await_submission(default_stream(kSecondGpu));
  simulated::kill(kSecondGpu.index);
  CHECK_THROWS_WITH(x.eval(), Catch::Contains("has died"));
  CHECK_THROWS_WITH(y.eval(), Catch::Contains("has died"));
  CHECK_THROWS_AS(ones({4}, kSecondGpu).eval(), DeviceError);
  CHECK(floats(ones({2}, Device::cpu)) == Floats{1, 1});
}
