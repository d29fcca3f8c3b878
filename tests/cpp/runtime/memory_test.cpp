#include "mlx_like/runtime/memory.h"

#include <catch2/catch.hpp>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/memory/pinning.h"
#include "mlx_like/runtime/tasks/transfer.h"
#include "tests/cpp/support/helpers.h"

using namespace mlx_like;
using namespace mlx_like::testing;

TEST_CASE("a dropped array's memory is kept for reuse until the cache is cleared") {
  constexpr size_t kBytes = 4 << 20;
  clear_cache();
  const size_t active = get_active_memory();
  {
    const array x = counting({kBytes / 4});
    CHECK(get_active_memory() == active + kBytes);
  }
  CHECK(get_active_memory() == active);
  const size_t cached = get_cache_memory();
  clear_cache();
  CHECK(get_cache_memory() == cached - kBytes);
}

TEST_CASE("temporaries whose lives do not overlap share memory") {
  const array w = counting({256, 256}) * 0.0f;
  w.eval();
  const size_t active = get_active_memory();
  reset_peak_memory();
  array x = w;
  for (int i = 0; i < 1000; ++i) x = matmul(x, w);
  x.eval();
  // Without sharing they take 250 MiB. A library's workspace is the most of what is left.
  CHECK(get_peak_memory() - active < size_t{40} << 20);
}

TEST_CASE("a value that was evaluated under a transform lets go of its inputs afterwards") {
  const array w = counting({1 << 20});
  const size_t active = get_active_memory();
  const array loss = value_and_grad([](const array& x) {
                       const array total = sum(tanh(x) * x);
                       total.eval();
                       return total;
                     })(w)
                         .first;
  CHECK(loss.is_ready());
  CHECK(get_active_memory() - active < w.nbytes());
}

TEST_CASE("running out of memory spoils only what needed it") {
  const array huge = ones({int64_t{1} << 46});
  const array dependent = sum(slice(huge, {0}, {4}));
  const array small = ones({2});
  async_eval(huge, dependent, small);
  CHECK_THROWS_AS(huge.eval(), OutOfMemory);
  CHECK_THROWS_WITH(dependent.eval(), Catch::Contains("281474976710656 bytes"));
  CHECK_THROWS_AS(negative(dependent, Device::cpu).eval(), OutOfMemory);
  CHECK(floats(small) == Floats{1, 1});
  CHECK_NOTHROW(synchronize());
}

TEST_CASE("a value is copied to each side once", "[gpu]") {
  const array x = counting({100'000}, Device::cpu);
  const Counted counted;
  const array y = negative(x, Device::gpu);
  eval(y, exp(x, Device::gpu));
  eval(abs(x, Device::gpu));
  CHECK(counted["bytes_copied"] == x.nbytes());
  CHECK(y.data<float>()[7] == -7.0f);
  eval(abs(y, Device::cpu), abs(y, Device::gpu));
  CHECK(counted["bytes_copied"] == 2 * x.nbytes());
}

TEST_CASE("a small value crosses the bus with no copy", "[gpu]") {
  const array x = counting({256}, Device::gpu);
  const Counted counted;
  CHECK(sum(negative(abs(x, Device::gpu), Device::cpu), Device::gpu).item<float>() == -32640.0f);
  CHECK(counted["bytes_copied"] == 0);
}

TEST_CASE("a small part of a large value is fetched alone", "[gpu]") {
  const array x = counting({1000, 1000}, Device::gpu);
  const Counted counted;
  CHECK(take(x, 3, 0).data<float>()[5] == 3005.0f);
  CHECK(counted["bytes_copied"] == 4000);
  const array row = take(matmul(eye(1000), x), 2, 0);
  CHECK(negative(row + 0.0f, Device::cpu).data<float>()[1] == -2001.0f);
  CHECK(counted["bytes_copied"] == 4000);
}

TEST_CASE("a value too large to pin goes both ways in chunks", "[gpu]") {
  const int count = kMaxPinnedBytes / 4 + 12'345;
  const array x = arange(count, Device::cpu);
  const array back = negative(negative(x, Device::gpu), Device::cpu);
  CHECK(all(equal(x, back, Device::cpu), Device::cpu).item<bool>());
}

TEST_CASE("warm edges of all four kinds create no event and allocate nothing", "[gpu]") {
  const Stream gpus[] = {new_stream(Device::gpu), new_stream(Device::gpu)};
  const Stream cpus[] = {new_stream(Device::cpu), new_stream(Device::cpu)};
  array x = zeros({256});
  const auto circle = [&](int times) {
    for (int i = 0; i < times; ++i) {
      for (const Stream& s : {gpus[0], gpus[1], cpus[0], cpus[1]}) x = add(x, array(1.0f), s);
    }
    x.eval();
  };
  circle(250);
  circle(250);
  const Counted counted;
  for (int i = 0; i < 4; ++i) circle(250);
  CHECK(counted["cuda_events_created"] == 0);
  CHECK(counted["driver_allocations"] == 0);
  CHECK(floats(x) == Floats(256, 6000.0f));
}

TEST_CASE("a queued function that waits keeps no other stream from spilling", "[gpu]") {
  constexpr int64_t kCount = 1 << 18;
  const Stream waiter = new_stream(Device::gpu);
  const Event entered;
  const Gate gate;
  enqueue(waiter, [entered, opened = gate.event()](Queue&) {
    entered.signal();
    opened.synchronize();
  });
  entered.synchronize();

  const Counted counted;
  const size_t limit = set_memory_limit(get_active_memory() + 3 * kCount * sizeof(float));
  std::vector<array> values;
  values.reserve(6);
  for (int i = 0; i < 6; ++i) values.push_back(counting({kCount}));
  for (const array& x : values) CHECK(max(x).item<float>() == kCount - 1);
  set_memory_limit(limit);
  CHECK(counted["bytes_restored"] > 0);
}
