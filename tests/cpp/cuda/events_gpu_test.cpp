#include <algorithm>
#include <catch2/catch.hpp>
#include <optional>
#include <set>
#include <thread>
#include <type_traits>
#include <vector>

#include "backend/cuda/driver/stream.h"
#include "backend/cuda/sync/atomic_event.h"
#include "backend/cuda/sync/cuda_event.h"
#include "mlx_like/runtime/counters.h"
#include "tests/cpp/cuda/support/waiting.h"

namespace mlx_like::cuda {
namespace {

uint64_t counted(const char* name) { return counters().at(name); }

/// A stream whose thread has started, so that it needs nothing new while another stream is parked.
Stream started_stream(Device device) {
  const Stream stream = new_stream(device);
  AtomicEvent().signal(1, stream);
  synchronize(stream);
  return stream;
}

template <class Work>
void run_on_threads(int count, const Work& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
}

static_assert(!std::is_copy_constructible_v<CudaEvent> && !std::is_copy_assignable_v<CudaEvent>);
static_assert(std::is_nothrow_move_constructible_v<CudaEvent> &&
              std::is_nothrow_move_assignable_v<CudaEvent>);

TEST_CASE("a CudaEvent completes only once its stream has passed it") {
  const CudaStream stream(Gpu::at(0));
  CudaEvent event(0, GENERATE(as<unsigned>(), CU_EVENT_DEFAULT, CU_EVENT_DISABLE_TIMING,
                              CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC));
  const Gate gate;
  gate.wait(1, stream.get());
  event.record(stream.get());
  CHECK_FALSE(event.completed());
  gate.signal(1);
  event.wait();
  CHECK(event.completed());
}

TEST_CASE("a stream that waits for a CudaEvent runs after the stream that recorded it") {
  const CudaStream first(Gpu::at(0));
  const CudaStream second(Gpu::at(0));
  const AtomicEvent first_ran;
  CudaEvent edge;
  CudaEvent second_done;
  const Gate gate;
  gate.wait(1, first.get());
  first_ran.signal(1, first.get());
  edge.record(first.get());
  edge.wait(second.get());
  second_done.record(second.get());
  CHECK_FALSE(second_done.completed());
  gate.signal(1);
  second_done.wait();
  CHECK(first_ran.value() == 1);
}

TEST_CASE("a CudaEvent that was never recorded has passed, even if its last user's has not") {
  const CudaStream parked(Gpu::at(0));
  const CudaStream other(Gpu::at(0));
  const AtomicEvent other_ran;
  std::optional<CudaEvent> earlier(std::in_place);
  const Gate gate;
  gate.wait(1, parked.get());
  earlier->record(parked.get());
  CUevent pending = earlier->handle().get();
  earlier.reset();

  const CudaEvent fresh;
  CHECK(fresh.handle().get() == pending);
  REQUIRE(fresh.completed());
  fresh.wait();
  fresh.wait(other.get());
  other_ran.signal(1, other.get());
  CHECK(eventually_reaches(other_ran, 1));
}

TEST_CASE("moving a CudaEvent moves its record") {
  const CudaStream stream(Gpu::at(0));
  CudaEvent source;
  CudaEvent target(0, CU_EVENT_DEFAULT);
  const Gate gate;
  gate.wait(1, stream.get());
  source.record(stream.get());
  target = std::move(source);
  CHECK_FALSE(target.completed());
  CHECK(target.handle().flags() == CU_EVENT_DISABLE_TIMING);
  // NOLINTBEGIN(bugprone-use-after-move)
  CHECK(source.completed());
  CHECK_THROWS_WITH(source.record(stream.get()), Catch::Contains("moved from"));
  // NOLINTEND(bugprone-use-after-move)
}

TEST_CASE("a driver event returns to the pool of its own flags") {
  CUevent plain = CudaEventHandle(0, CU_EVENT_DEFAULT).get();
  CUevent blocking = CudaEventHandle(0, CU_EVENT_BLOCKING_SYNC).get();
  const uint64_t created = counted("cuda_events_created");
  CHECK(plain != blocking);
  CHECK(CudaEventHandle(0, CU_EVENT_DEFAULT).get() == plain);
  CHECK(CudaEventHandle(0, CU_EVENT_BLOCKING_SYNC).get() == blocking);
  CHECK(counted("cuda_events_created") == created);
}

TEST_CASE("an event refuses a device or flags that do not exist") {
  CHECK_THROWS_WITH(CudaEvent(Gpu::count()), Catch::Contains("There is no GPU"));
  CHECK_THROWS_WITH(CudaEvent(0, 64), Catch::Contains("Flags 64"));
  CHECK_THROWS_WITH(AtomicEvent(-1), Catch::Contains("There is no GPU -1"));
}

TEST_CASE("many threads share the pool without creating events or sharing one") {
  constexpr int kThreads = 8;
  const EventReserve reserve(Gpu::at(0), CU_EVENT_DISABLE_TIMING, kThreads);
  const uint64_t created = counted("cuda_events_created");
  const CudaStream stream(Gpu::at(0));
  std::vector<std::optional<CudaEvent>> last(kThreads);
  run_on_threads(kThreads, [&](int thread) {
    for (int i = 0; i < 200; ++i) {
      CudaEvent& event = last[thread].emplace();
      event.record(stream.get());
      event.wait();
    }
  });
  std::set<CUevent> distinct;
  for (const auto& event : last) distinct.insert(event->handle().get());
  CHECK(distinct.size() == kThreads);
  CHECK(counted("cuda_events_created") == created);
}

TEST_CASE("using an event leaves the thread's context as it was") {
  CUresult result = CUDA_ERROR_UNKNOWN;
  CUcontext after = nullptr;
  run_on_threads(1, [&](int) {
    CudaEvent event;
    AtomicEvent().signal(1, CU_STREAM_PER_THREAD);
    event.record(CU_STREAM_PER_THREAD);
    event.wait();
    result = driver().cuCtxGetCurrent(&after);
  });
  CHECK(result == CUDA_SUCCESS);
  CHECK(after == nullptr);
}

enum class Kind : uint8_t { host, cuda_stream, cpu_stream, gpu_stream };

/// Anything that can wait for an AtomicEvent, and signal one.
class Party {
 public:
  explicit Party(Kind kind) {
    if (kind == Kind::cuda_stream) cuda_stream_.emplace(Gpu::at(0));
    if (kind == Kind::cpu_stream) stream_ = started_stream(Device::cpu);
    if (kind == Kind::gpu_stream) stream_ = started_stream(Device::gpu);
  }

  void signal(const AtomicEvent& event, uint64_t value) const {
    if (cuda_stream_) {
      event.signal(value, cuda_stream_->get());
    } else if (stream_) {
      event.signal(value, *stream_);
    } else {
      event.signal(value);
    }
  }

  /// Has the party wait for `from` to reach the value, then raise `to` to it. It returns at once.
  void relay(const AtomicEvent& from, const AtomicEvent& to, uint64_t value) {
    if (!cuda_stream_ && !stream_) {
      threads_.emplace_back([from, to, value] {
        from.wait(value);
        to.signal(value);
      });
      return;
    }
    if (cuda_stream_) {
      from.wait(value, cuda_stream_->get());
    } else {
      from.wait(value, *stream_);
    }
    signal(to, value);
  }

 private:
  std::optional<CudaStream> cuda_stream_;
  std::optional<Stream> stream_;
  std::vector<std::jthread> threads_;
};

auto every_kind() {
  return Catch::Generators::values(
      {Kind::host, Kind::cuda_stream, Kind::cpu_stream, Kind::gpu_stream});
}

TEST_CASE("an AtomicEvent holds any waiter until any signaller reaches its value") {
  const Kind waiter_kind = GENERATE(every_kind());
  const Kind signaller_kind = GENERATE(every_kind());
  CAPTURE(waiter_kind, signaller_kind);
  Party waiter(waiter_kind);
  const Party signaller(signaller_kind);
  const AtomicEvent passed;
  const Gate event;

  waiter.relay(event, passed, 2);
  signaller.signal(event, 1);
  REQUIRE(eventually_reaches(event, 1));
  CHECK_FALSE(event.is_signaled(2));
  CHECK(passed.value() == 0);
  signaller.signal(event, 3);
  REQUIRE(eventually_reaches(passed, 2));
  CHECK(event.value() == 3);

  // A wait that comes after its signal passes too.
  waiter.relay(event, passed, 3);
  CHECK(eventually_reaches(passed, 3));
}

TEST_CASE("a lower signal leaves an AtomicEvent as it is") {
  constexpr uint64_t kHigh = (uint64_t{1} << 63) + 5;
  const Party first(GENERATE(every_kind()));
  const Party second(GENERATE(Kind::host, Kind::cuda_stream));
  const AtomicEvent event;
  const AtomicEvent done;
  first.signal(event, kHigh);
  REQUIRE(eventually_reaches(event, kHigh));
  second.signal(event, 7);
  second.signal(done, 1);
  REQUIRE(eventually_reaches(done, 1));
  CHECK(event.value() == kHigh);
}

TEST_CASE("an AtomicEvent never falls while threads and streams race to signal it") {
  constexpr int kSignallers = 6;
  constexpr uint64_t kLast = 3000;
  const Kind kind = GENERATE(Kind::host, Kind::cuda_stream);
  const AtomicEvent event;
  uint64_t highest = 0;
  int falls = 0;
  run_on_threads(kSignallers + 1, [&](int thread) {
    if (thread == 0) {
      eventually([&] {
        const uint64_t value = event.value();
        falls += value < highest ? 1 : 0;
        highest = std::max(highest, value);
        return highest == kLast;
      });
      return;
    }
    const Party party(kind);
    const AtomicEvent done;
    for (uint64_t value = thread; value <= kLast; value += kSignallers) party.signal(event, value);
    party.signal(done, 1);
    eventually_reaches(done, 1);
  });
  CHECK(falls == 0);
  CHECK(event.value() == kLast);
}

TEST_CASE("copies of an AtomicEvent share its value, and outlive it") {
  std::optional<AtomicEvent> original(std::in_place);
  const AtomicEvent copy = *original;
  original->signal(4);
  original.reset();
  CHECK(AtomicEvent().value() == 0);
  CHECK(copy.value() == 4);
}

TEST_CASE("AtomicEvents reuse their slots, which start again at zero") {
  const CudaStream stream(Gpu::at(0));
  int stale = 0;
  const auto use_events = [&](int count) {
    for (int i = 0; i < count; ++i) {
      const AtomicEvent event;
      stale += event.value() != 0 ? 1 : 0;
      event.signal(1);
      event.signal(2, stream.get());
      stream.synchronize();
    }
  };
  use_events(10);
  const uint64_t allocations = counted("driver_allocations");
  const uint64_t created = counted("cuda_events_created");
  use_events(2500);
  CHECK(stale == 0);
  CHECK(counted("driver_allocations") == allocations);
  CHECK(counted("cuda_events_created") == created);
}

TEST_CASE("a slot is not reused while a queued kernel may touch it") {
  const CudaStream stream(Gpu::at(0));
  std::optional<AtomicEvent> dropped(std::in_place);
  const uint64_t* word = dropped->device_word(0);
  const Gate gate;
  gate.wait(1, stream.get());
  dropped->signal(7, stream.get());
  dropped.reset();

  const std::vector<AtomicEvent> later(64);
  gate.signal(1);
  stream.synchronize();
  for (const AtomicEvent& event : later) {
    CHECK(event.device_word(0) != word);
    CHECK(event.value() == 0);
  }
}

TEST_CASE("more AtomicEvents than one slab holds are all distinct and all reach the GPU") {
  const CudaStream stream(Gpu::at(0));
  const std::vector<AtomicEvent> events(1500);
  for (size_t i = 0; i < events.size(); ++i) events[i].signal(i + 1, stream.get());
  stream.synchronize();
  int wrong = 0;
  for (size_t i = 0; i < events.size(); ++i) wrong += events[i].value() != i + 1 ? 1 : 0;
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace mlx_like::cuda
