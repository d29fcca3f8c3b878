#include <catch2/catch.hpp>
#include <thread>

#include "tests/cpp/support/helpers.h"

using namespace mlx_like;
using namespace mlx_like::testing;

TEST_CASE("async_eval returns while its input is pending, on every kind of edge") {
  const Device from = GENERATE(from_range(all_devices()));
  const Device to = GENERATE(from_range(all_devices()));
  const int64_t count = GENERATE(4, 100'000);
  const bool separately = GENERATE(false, true);
  CAPTURE(to_string(from), to_string(to), count, separately);

  const Stream producer = new_stream(from);
  const Gate gate(producer);
  const array x = exp(zeros({count}, producer), producer);
  if (separately) async_eval(x);
  const array y = add(x, array(1.0f), to);
  async_eval(y);
  CHECK_FALSE(y.is_ready());
  gate.open();
  CHECK(floats(y) == Floats(count, 2.0f));
  CHECK(y.is_ready());
}

TEST_CASE("a held stream holds up neither other streams nor their transfers") {
  const Device held = GENERATE(from_range(all_devices()));
  const Device other = GENERATE(from_range(all_devices()));
  const Stream producer = new_stream(held);
  const Gate gate(producer);
  const array stuck = negative(ones({100'000}, producer), new_stream(other));
  async_eval(stuck);

  CHECK(sum(negative(ones({100'000}, held), other), held).item<float>() == -100'000.0f);
  CHECK_FALSE(stuck.is_ready());
  gate.open();
  CHECK(max(stuck).item<float>() == -1.0f);
}

TEST_CASE("reading an array waits for that array alone") {
  const Stream stream = new_stream(GENERATE(from_range(all_devices())));
  const array first = ones({100'000}, stream);
  async_eval(first);
  const Gate gate(stream);
  const array second = negative(first, stream);
  async_eval(second);
  CHECK(first.data<float>()[99'999] == 1.0f);
  CHECK_FALSE(second.is_ready());
  gate.open();
  CHECK(second.data<float>()[0] == -1.0f);
}

TEST_CASE("is_ready starts no work") {
  const array x = exp(zeros({4}));
  const Counted counted;
  CHECK_FALSE(x.is_ready());
  synchronize();
  CHECK_FALSE(x.is_ready());
  CHECK(counted["kernels"] == 0);
}

TEST_CASE("a stream signals an event only after its earlier work") {
  const Stream stream = new_stream(GENERATE(from_range(all_devices())));
  const Gate gate(stream);
  const array x = ones({1000}, stream);
  async_eval(x);
  const Event event;
  event.signal(3, stream);
  CHECK_FALSE(event.synchronize(3, std::chrono::seconds(0)));
  gate.open();
  event.synchronize(3);
  CHECK(x.is_ready());
  event.signal(2);
  CHECK(event.value() == 3);
}

TEST_CASE("storage lives until a reader on another stream is done") {
  const Stream reader = new_stream(GENERATE(from_range(all_devices())));
  const Gate gate(reader);
  const array y = negative(slice(counting({8}), {5}, {8}), reader);
  async_eval(y);
  for (int i = 0; i < 100; ++i) full({8}, 9.0f).eval();
  gate.open();
  CHECK(floats(y) == Floats{-5, -6, -7});
}

TEST_CASE("an array keeps its values when their source is overwritten") {
  const Stream stream = new_stream(GENERATE(from_range(all_devices())));
  const Gate gate(stream);
  Floats source(100'000, 1.0f);
  const array y = negative(array(source.data(), {100'000}), stream);
  async_eval(y);
  std::ranges::fill(source, 9.0f);
  gate.open();
  CHECK(floats(y) == Floats(100'000, -1.0f));
}

TEST_CASE("threads that evaluate graphs with a shared node run it once") {
  const array shared = sum(exp(zeros({1000})));
  const Counted counted;
  std::array<float, 8> results{};
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (float& result : results) {
      threads.emplace_back([&] {
        async_eval(shared);
        result = negative(shared).item<float>();
      });
    }
  }
  for (const float result : results) CHECK(result == -1000.0f);
  CHECK(counted["kernels"] == 1 + results.size());
}

TEST_CASE("each thread has its own default stream, and a context restores it") {
  const Stream own = default_stream(default_device());
  Stream others;
  std::jthread([&] { others = default_stream(default_device()); }).join();
  CHECK(others != own);

  const Stream inner = new_stream(Device::cpu);
  {
    const StreamContext context(inner);
    CHECK(to_stream({}) == inner);
    CHECK(default_device() == Device::cpu);
  }
  CHECK(to_stream({}) == own);
  CHECK(default_stream(Device::cpu) != inner);
}

TEST_CASE("a device or stream that does not exist is refused by name") {
  CHECK_THROWS_WITH(new_stream({Device::gpu, 99}), Catch::Contains("Device(gpu, 99)"));
  CHECK_THROWS_WITH(eval(ones({2}, Stream())), Catch::Contains("does not exist"));
}

TEST_CASE("a function that throws on a stream is reported once by synchronize") {
  const Stream stream = new_stream(GENERATE(from_range(all_devices())));
  enqueue(stream, [](Queue&) { throw std::runtime_error("on purpose"); });
  const array x = ones({2}, stream);
  CHECK(floats(x) == Floats{1, 1});
  CHECK_THROWS_WITH(synchronize(stream), "on purpose");
  CHECK_NOTHROW(synchronize(stream));
}
