#include <catch2/catch.hpp>
#include <thread>

#include "tests/cpp/support/helpers.h"

using namespace mlx_like;
using namespace mlx_like::testing;

namespace {

std::vector<Stream> streams_on_all_devices(size_t count) {
  const std::vector<Device> devices = all_devices();
  std::vector<Stream> streams;
  while (streams.size() < count) {
    streams.push_back(new_stream(devices[streams.size() % devices.size()]));
  }
  return streams;
}

/// Signals the last value when the test ends in any way.
struct GuardedEvent : Event {
  ~GuardedEvent() { signal(std::numeric_limits<uint64_t>::max()); }
};

/// Keeps what a `when_ready` callback was given.
class Completion {
 public:
  explicit Completion(const std::vector<array>& arrays) {
    when_ready(arrays, [calls = calls_, error = error_](const std::exception_ptr& given) {
      *error = given;
      calls.signal(calls.value() + 1);
    });
  }

  uint64_t calls() const { return calls_.value(); }

  void get() const {
    calls_.synchronize();
    if (*error_) std::rethrow_exception(*error_);
  }

 private:
  Event calls_;
  std::shared_ptr<std::exception_ptr> error_ = std::make_shared<std::exception_ptr>();
};

}  // namespace

TEST_CASE("each of many waiters goes on when its own value is reached") {
  const std::vector<Stream> streams = streams_on_all_devices(12);
  const GuardedEvent event;
  std::vector<array> results;
  for (const Stream& stream : streams) {
    event.wait(results.size() + 1, stream);
    results.push_back(ones({4}, stream));
  }
  async_eval(results);
  for (size_t i = 0; i < results.size(); ++i) {
    for (size_t later = i; later < results.size(); ++later) CHECK_FALSE(results[later].is_ready());
    event.signal(i + 1);
    CHECK(floats(results[i]) == Floats(4, 1.0f));
  }
}

TEST_CASE("an event with many signallers has their greatest value, and never falls") {
  const std::vector<Stream> streams = streams_on_all_devices(9);
  const GuardedEvent turn;
  const Event event;
  const std::vector<uint64_t> values{3, 1, 4, 2, 9, 9, 5, uint64_t{1} << 40, 6};
  for (size_t i = 0; i < streams.size(); ++i) {
    turn.wait(i + 1, streams[i]);
    event.signal(values[i], streams[i]);
  }
  uint64_t greatest = 0;
  for (size_t i = 0; i < streams.size(); ++i) {
    CHECK(event.value() == greatest);
    turn.signal(i + 1);
    synchronize(streams[i]);
    greatest = std::max(greatest, values[i]);
    CHECK(event.is_signaled(greatest));
  }
}

TEST_CASE("streams pass one event round a ring, with every wait queued before its signal") {
  constexpr uint64_t kLaps = 200;
  const std::vector<Stream> streams = streams_on_all_devices(6);
  const GuardedEvent event;
  for (size_t i = streams.size(); i-- > 0;) {
    for (uint64_t lap = 0; lap < kLaps; ++lap) {
      event.wait(lap * streams.size() + i + 1, streams[i]);
      event.signal(lap * streams.size() + i + 2, streams[i]);
    }
  }
  std::vector<std::jthread> watchers;
  for (uint64_t i = 1; i <= 4; ++i) watchers.emplace_back([&, i] { event.synchronize(100 * i); });
  CHECK(event.value() == 0);
  event.signal(1);
  event.synchronize(kLaps * streams.size() + 1);
  CHECK(event.value() == kLaps * streams.size() + 1);
}

TEST_CASE("a wait holds when its event has no handle left but a queued signal") {
  const std::vector<Stream> streams = streams_on_all_devices(2);
  const Gate gate(streams[1]);
  {
    const Event event;
    event.wait(1, streams[0]);
    event.signal(1, streams[1]);
  }
  const array x = ones({2}, streams[0]);
  async_eval(x);
  CHECK_FALSE(x.is_ready());
  gate.open();
  CHECK(floats(x) == Floats{1, 1});
}

TEST_CASE("with forty streams held, a new kernel, a new product and clear_cache complete") {
  const GuardedEvent event;
  std::vector<array> held;
  for (const Stream& stream : streams_on_all_devices(40)) {
    event.wait(1, stream);
    held.push_back(negative(ones({4}, stream), new_stream(default_device())));
  }
  async_eval(held);
  CHECK(loads_and_frees());
  CHECK(max(matmul(ones({37, 41}), ones({41, 43}))).item<float>() == 41.0f);
  for (const array& x : held) CHECK_FALSE(x.is_ready());
  event.signal();
  for (const array& x : held) CHECK(floats(x) == Floats(4, -1.0f));
}

TEST_CASE("when_ready calls back once all its arrays are computed, whatever else is pending") {
  const Stream slow = new_stream(GENERATE(from_range(all_devices())));
  const Gate gate(slow);
  const array late = ones({100'000}, slow);
  const array early = ones({4});
  const Completion both({early, late});
  const Completion first({early});
  first.get();
  CHECK(early.is_ready());
  CHECK(both.calls() == 0);
  gate.open();
  both.get();
  CHECK(late.is_ready());
  Completion({}).get();
  CHECK(first.calls() == 1);
  CHECK(both.calls() == 1);
}

TEST_CASE("when_ready passes on a failure, and outlives a callback that throws") {
  const Device device = GENERATE(from_range(all_devices()));
  when_ready({ones({2})}, [](const std::exception_ptr&) { throw std::runtime_error("careless"); });
  const array bad_index = take(counting({4}), array({9}), device);
  CHECK_THROWS_AS(Completion({ones({2}), negative(bad_index)}).get(), IndexError);
  CHECK_THROWS_AS(Completion({ones({int64_t{1} << 46}, device)}).get(), OutOfMemory);
  CHECK_NOTHROW(Completion({ones({2}, device)}).get());
}

TEST_CASE("when_ready keeps its work alive after the caller has dropped it") {
  const std::vector<Stream> streams = streams_on_all_devices(4);
  const Gate gate(streams[0]);
  std::vector<Completion> completions;
  completions.reserve(200);
  for (size_t i = 0; i < 200; ++i) {
    completions.emplace_back(std::vector{negative(ones({4}, streams[0]), streams[i % 4])});
  }
  gate.open();
  for (const Completion& completion : completions) CHECK_NOTHROW(completion.get());
}

TEST_CASE("back-pressure waits for a crowded stream to catch up") {
  const Stream stream = new_stream(GENERATE(from_range(all_devices())));
  // Starting a device or compiling can take over a second, which back-pressure does not wait out.
  ones({2}, stream).eval();
  const GuardedEvent busy;
  enqueue(stream, [busy = Event(busy)](Queue&) { busy.synchronize(); });
  const array first = ones({2}, stream);
  CHECK(queue_work({first}).empty());
  for (uint64_t i = 0; i < kMaxBacklog + 1; ++i) enqueue(stream, [](Queue&) {});
  Backlog backlog = queue_work({ones({2}, stream)});
  CHECK_FALSE(backlog.empty());
  busy.signal();
  backlog.wait();
  CHECK(queue_work({ones({2}, stream)}).empty());
}

TEST_CASE("no caller is throttled by work that waits for an event, directly or not") {
  const Stream producer = new_stream(Device::cpu);
  const Stream consumer = new_stream(GENERATE(from_range(all_devices())));
  const Gate gate(producer);
  array x = zeros({2}, producer);
  const int count = kMaxBacklog + 500;
  for (int i = 0; i < count; ++i) {
    x = add(x, array(1.0f), consumer);
    async_eval(x, ones({2}, producer));
  }
  gate.open();
  CHECK(floats(x) == Floats(2, count));
}

TEST_CASE("one evaluation may queue more than the backlog behind its own producer") {
  const Stream streams[] = {new_stream(Device::cpu), new_stream(default_device())};
  array x = zeros({2});
  const int count = 2 * kMaxBacklog + 1000;
  for (int i = 0; i < count; ++i) x = add(x, array(1.0f), streams[i % 2]);
  async_eval(x);
  async_eval(negative(x, streams[1]));
  CHECK(floats(x) == Floats(2, count));
}

TEST_CASE("stream_report says what each stream is waiting for") {
  const Stream idle = new_stream(Device::cpu);
  const Stream held = new_stream(GENERATE(from_range(all_devices())));
  const Stream consumer = new_stream(Device::cpu);
  const GuardedEvent event;
  event.signal(2);
  event.wait(7, held);
  const array x = negative(ones({100'000}, held), consumer);
  async_eval(x);
  const std::string report = stream_report();
  CHECK_THAT(report, Catch::Contains(concat(idle, " is idle")));
  CHECK_THAT(report, Catch::Contains(
                         concat(held, " is held by a wait for an event to reach 7 (it is at 2)")));
  CHECK_THAT(report, Catch::Contains(concat(consumer, " is waiting for ", held)));
  event.signal(7);
  x.eval();
  CHECK_THAT(stream_report(), Catch::Contains(concat(consumer, " is idle")));
}
