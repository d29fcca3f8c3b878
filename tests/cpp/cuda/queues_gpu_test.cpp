// Parking, foreign streams, capture and timestamps, through the backend interface.
#include <atomic>
#include <bit>
#include <catch2/catch.hpp>
#include <cstdlib>
#include <filesystem>
#include <optional>

#include "backend/cuda/driver/library.h"
#include "backend/cuda/driver/stream.h"
#include "mlx_like/base/error.h"
#include "mlx_like/runtime/counters.h"
#include "tests/cpp/cuda/support/waiting.h"
#include "tests/cpp/cuda/support/workloads.h"

namespace mlx_like::cuda {
namespace {

constexpr uint64_t kEverything = uint64_t{1} << 30;

/// Calls a driver function that the plugin has no use for.
#define CALL_DRIVER(function, ...)                                 \
  [&] {                                                            \
    decltype(&::function) found = nullptr;                         \
    Library::from_driver().find(MLX_LIKE_SYMBOL(function), found); \
    return found(__VA_ARGS__);                                     \
  }()

std::unique_ptr<Queue> new_queue(const QueueOptions& options = {}) {
  return backend().make_queue(0, options);
}

std::unique_ptr<Queue> queue_over(CUstream stream) {
  QueueOptions options;
  options.foreign_handle = std::bit_cast<uintptr_t>(stream);
  return new_queue(options);
}

bool eventually_reaches(const Queue& queue, uint64_t value) {
  return eventually([&] { return queue.reached() >= value; });
}

struct Entered {
  explicit Entered(Queue& entered) : queue(entered), capturing(queue.enter()) {}
  ~Entered() { queue.leave(); }

  Queue& queue;
  const bool capturing;
};

CUstreamCaptureMode exchange_mode(CUstreamCaptureMode mode) {
  check(driver().cuThreadExchangeStreamCaptureMode(&mode), "cuThreadExchangeStreamCaptureMode");
  return mode;
}

/// Captures a stream in global mode, as torch does, and owns the graph.
class Capture {
 public:
  explicit Capture(CUstream stream) : stream_(stream) {
    exchange_mode(CU_STREAM_CAPTURE_MODE_GLOBAL);
    REQUIRE(CALL_DRIVER(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL) ==
            CUDA_SUCCESS);
  }
  ~Capture() {
    if (!ended_) end();
    if (executable_ != nullptr) driver().cuGraphExecDestroy(executable_);
  }

  CUresult end() {
    ended_ = true;
    CUgraph graph = nullptr;
    CUresult result = CALL_DRIVER(cuStreamEndCapture, stream_, &graph);
    if (result != CUDA_SUCCESS) return result;
    result = driver().cuGraphInstantiateWithFlags(&executable_, graph, 0);
    driver().cuGraphDestroy(graph);
    return result;
  }

  void replay() {
    check(driver().cuGraphLaunch(executable_, stream_), "cuGraphLaunch");
    check(driver().cuStreamSynchronize(stream_), "cuStreamSynchronize");
  }

 private:
  const ContextScope scope_{Gpu::at(0)};
  CUstream stream_;
  bool ended_ = false;
  CUgraphExec executable_ = nullptr;
};

TEST_CASE("a parked run reads what the host writes after its launch") {
  const int64_t count = GENERATE(Accumulation::kOneBlock, Accumulation::kManyBlocks);
  const int steps = GENERATE(1, Accumulation::kReplayedSteps);
  INFO(steps << " steps over " << count << " elements");
  const auto queue = new_queue();
  const auto counter = backend().make_counter(0);
  Accumulation work(*queue, count, steps);
  work.warm();
  const Watchdog watchdog([&] { counter->raise(kEverything); });
  for (uint64_t round = 1; round <= 200; ++round) {
    INFO("round " << round);
    queue->signal(2 * round - 1);
    work.run({.signal = 2 * round, .wait = counter.get(), .wait_value = round});
    REQUIRE(eventually_reaches(*queue, 2 * round - 1));
    const auto input = static_cast<int32_t>(round);
    work.set(input, 7);
    REQUIRE(queue->reached() == 2 * round - 1);
    counter->raise(round);
    REQUIRE(eventually_reaches(*queue, 2 * round));
    REQUIRE(work.total() == 7 + steps * input);
  }
}

TEST_CASE("a run that starts with a product parks too") {
  const auto queue = new_queue();
  const auto counter = backend().make_counter(0);
  Squaring product(*queue, 64);
  product.run();
  queue->mark()->wait();
  const Watchdog watchdog([&] { counter->raise(kEverything); });
  queue->signal(1);
  product.run({.signal = 2, .wait = counter.get(), .wait_value = 1});
  REQUIRE(eventually_reaches(*queue, 1));
  product.set(2);
  CHECK(queue->reached() == 1);
  counter->raise(1);
  REQUIRE(eventually_reaches(*queue, 2));
  CHECK(product.element() == 256);
}

TEST_CASE("a queue closes while another is parked") {
  const auto parked = new_queue();
  const auto closing = new_queue();
  const auto counter = backend().make_counter(0);
  Accumulation work(*parked);
  work.warm();
  closing->signal(1);
  closing->mark()->wait();
  const Watchdog watchdog([&] { counter->raise(kEverything); });
  work.run({.signal = 1, .wait = counter.get(), .wait_value = 1});
  closing->close();
  CHECK(parked->reached() == 0);
  CHECK(closing->reached() == 1);
  counter->raise(1);
  CHECK(eventually_reaches(*parked, 1));
}

TEST_CASE("queues that come and go create no more events and allocate nothing") {
  const auto use_a_queue = [] {
    const auto queue = new_queue();
    CHECK(queue->reached() == 0);
    queue->signal(1);
    queue->mark()->wait();
    queue->close();
  };
  use_a_queue();
  const auto before = counters();
  for (int i = 0; i < 1100; ++i) use_a_queue();
  for (const char* name : {"cuda_events_created", "driver_allocations"}) {
    CHECK(counters().at(name) == before.at(name));
  }
}

TEST_CASE("a queue's priority is clamped to what the device has") {
  const ContextScope scope(Gpu::at(0));
  int last = 0;
  int first = 0;
  REQUIRE(CALL_DRIVER(cuCtxGetStreamPriorityRange, &last, &first) == CUDA_SUCCESS);
  for (const int asked : {-1000, -1, 0, 1000}) {
    QueueOptions options;
    options.priority = asked;
    const auto queue = new_queue(options);
    auto* const stream = static_cast<CUstream>(queue->native_handle());
    int priority = 1;
    REQUIRE(CALL_DRIVER(cuStreamGetPriority, stream, &priority) == CUDA_SUCCESS);
    CHECK(priority == std::clamp(asked, first, last));
  }
}

TEST_CASE("a timestamp tells when the device passed it, on the host's clock") {
  constexpr std::chrono::milliseconds kCalibrationError{2};
  const auto queue = new_queue();
  const Gate gate;
  const Watchdog watchdog([&] { gate.signal(kEverything); });
  const auto earlier = queue->timestamp();
  REQUIRE(eventually([&] { return earlier->time().has_value(); }));
  gate.wait(1, static_cast<CUstream>(queue->native_handle()));
  const auto later = queue->timestamp();
  // The release must lie further from the submission than any error in the calibration.
  const Clock::time_point release = Clock::now() + 5 * kCalibrationError;
  poll_until([&] { return Clock::now() > release; });
  CHECK_FALSE(later->time().has_value());
  gate.signal(1);
  REQUIRE(eventually([&] { return later->time().has_value(); }));
  const Clock::time_point time = later->time().value_or(Clock::time_point{});
  INFO("it is " << (time - release).count() << " ns after the release");
  CHECK((time > release - kCalibrationError));
  CHECK((time < Clock::now() + kCalibrationError));
  CHECK((earlier->time() < time));
}

TEST_CASE("a foreign queue runs and signals, and leaves the thread as it was") {
  const CudaStream created(Gpu::at(0));
  const std::array<CUstream, 4> handles{nullptr, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD,
                                        created.get()};
  const size_t which = GENERATE(0, 1, 2, 3);
  const int64_t count = GENERATE(Accumulation::kOneBlock, Accumulation::kManyBlocks);
  INFO("handle " << which << ", " << count << " elements");
  const auto queue = queue_over(handles[which]);
  Accumulation work(*queue, count, Accumulation::kReplayedSteps);
  exchange_mode(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  check(driver().cuCtxSetCurrent(nullptr), "cuCtxSetCurrent");
  for (uint64_t run = 1; run <= Accumulation::kRunsToReplay; ++run) {
    const Entered entered(*queue);
    CHECK_FALSE(entered.capturing);
    work.run({.signal = run});
  }
  CHECK(current_context() == nullptr);
  CHECK(exchange_mode(CU_STREAM_CAPTURE_MODE_GLOBAL) == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  REQUIRE(eventually_reaches(*queue, Accumulation::kRunsToReplay));
  CHECK(work.total() == Accumulation::kRunsToReplay * Accumulation::kReplayedSteps);
}

TEST_CASE("a foreign queue's marker and close outlive its stream") {
  std::optional<CudaStream> stream(std::in_place, Gpu::at(0));
  const auto queue = queue_over(stream->get());
  std::shared_ptr<Marker> marker;
  {
    const Entered entered(*queue);
    queue->signal(3);
    marker = queue->mark();
  }
  stream.reset();
  marker->wait();
  marker.reset();
  queue->close();
  CHECK(queue->reached() == 3);
}

TEST_CASE("a new stream behind a foreign handle follows the queue's earlier work") {
  // This handle names another stream in each thread.
  const auto queue = queue_over(CU_STREAM_PER_THREAD);
  const auto other = new_queue();
  const Memory word(kPinned, sizeof(uint64_t));
  const std::atomic_ref value(*word.data<uint64_t>());
  value = 0;
  const Watchdog watchdog([&] { value = kEverything; });
  {
    const Entered entered(*queue);
    queue->wait_for_word(word.data<uint64_t>(), 5);
    queue->signal(1);
  }
  std::async(std::launch::async, [&] {
    std::shared_ptr<Marker> marker;
    {
      const Entered entered(*queue);
      queue->signal(2);
      marker = queue->mark();
    }
    value = 4;
    other->signal(1);
    other->mark()->wait();
    CHECK(queue->reached() == 0);
    value = 6;
    marker->wait();
  }).get();
  CHECK(queue->reached() == 2);
}

TEST_CASE("a queue waits for a flag on the device") {
  const auto waiter = new_queue();
  const auto setter = new_queue();
  const Memory flag(kDevice, sizeof(uint32_t));
  const Memory source(kPinned, sizeof(uint32_t));
  const auto set_flag = [&](uint32_t value) {
    *source.data<uint32_t>() = value;
    setter->copy(flag.data(), source.data(), flag.bytes());
    setter->mark()->wait();
  };
  set_flag(0);
  waiter->wait_for_flag(flag.data<uint32_t>(), 2);
  waiter->signal(1);
  set_flag(1);
  CHECK(waiter->reached() == 0);
  set_flag(3);
  CHECK(eventually_reaches(*waiter, 1));
}

TEST_CASE("a stream of another context is refused") {
  CUcontext other = nullptr;
  CUstream stream = nullptr;
  REQUIRE(CALL_DRIVER(cuCtxCreate, &other, nullptr, 0, Gpu::at(0).handle()) == CUDA_SUCCESS);
  check(driver().cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0), "cuStreamCreate");
  CHECK_THROWS_WITH(queue_over(stream)->enter(), Catch::Contains("a context from cuCtxCreate"));
  CHECK(current_context() == other);
  CHECK(CALL_DRIVER(cuCtxDestroy, other) == CUDA_SUCCESS);
}

TEST_CASE("a capture takes cold kernels and products, and replays them on new values") {
  const CudaStream stream(Gpu::at(0));
  std::unique_ptr<Queue> queue;
  std::optional<Accumulation> work;
  std::optional<Squaring> product;
  Capture capture(stream.get());
  queue = queue_over(stream.get());
  {
    const Entered entered(*queue);
    CHECK(entered.capturing);
    work.emplace(*queue, Accumulation::kManyBlocks, Accumulation::kReplayedSteps, Op::bitwise_xor);
    product.emplace(*queue, 96);
    for (int i = 0; i < Accumulation::kRunsToReplay; ++i) work->run();
    product->run();
  }
  REQUIRE(capture.end() == CUDA_SUCCESS);
  CHECK(work->total() == 0);
  for (const int value : {2, 4}) {
    work->set(value, 1);
    product->set(static_cast<float>(value));
    capture.replay();
    CHECK(work->total() == (value ^ 1));
    CHECK(product->element() == static_cast<float>(96 * value * value));
  }
}

TEST_CASE("a capture survives the work of other queues, in its own thread and in others") {
  const auto use_the_backend = [] {
    const auto queue = new_queue();
    Accumulation work(*queue, Accumulation::kOneBlock, Accumulation::kReplayedSteps,
                      Op::bitwise_or);
    work.warm();
    const auto stamp = queue->timestamp();
    const auto counter = backend().make_counter(0);
    counter->raise(1);
    work.run({.wait = counter.get(), .wait_value = 1});
    queue->mark()->wait();
    CHECK(eventually([&] { return stamp->time().has_value(); }));
    CHECK(work.total() == 1);
  };
  const auto queue = new_queue();
  const auto marker = queue->mark();
  const CudaStream stream(Gpu::at(0));
  Capture capture(stream.get());
  std::async(std::launch::async, use_the_backend).get();
  marker->wait();
  CHECK(marker->completed());
  { const Memory memory(kDevice, 1 << 20); }
  CHECK(capture.end() == CUDA_SUCCESS);
}

TEST_CASE("a captured graph keeps an object for as long as it lives") {
  const auto queue = new_queue();
  Accumulation work(*queue);
  std::weak_ptr<const void> kept;
  {
    Capture capture(static_cast<CUstream>(queue->native_handle()));
    {
      const Entered entered(*queue);
      const auto object = std::make_shared<int>();
      kept = object;
      work.run();
      queue->keep_for_capture(object);
    }
    REQUIRE(capture.end() == CUDA_SUCCESS);
    capture.replay();
    CHECK(work.total() == 1);
    CHECK_FALSE(kept.expired());
  }
  CHECK(eventually([&] { return kept.expired(); }));
}

TEST_CASE("markers name the error that killed the device") {
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  // NOLINTNEXTLINE(bugprone-command-processor): it runs this very program.
  CHECK(std::system(concat("timeout 60 '", program, "' '[kills the device]'").c_str()) == 0);
}

TEST_CASE("a read from no memory fails every marker after it", "[.][kills the device]") {
  const auto queue = new_queue();
  const auto counter = backend().make_counter(0);
  Accumulation work(*queue);
  work.warm();
  const Watchdog watchdog([&] { counter->raise(kEverything); });
  work.run_on(nullptr, {.wait = counter.get(), .wait_value = 1});
  const auto marker = queue->mark();
  counter->raise(1);
  CHECK_THROWS_WITH(marker->wait(), Catch::Contains("CUDA_ERROR_ILLEGAL_ADDRESS"));
  CHECK_THROWS_WITH(marker->completed(), Catch::Contains("CUDA_ERROR_ILLEGAL_ADDRESS"));
  CHECK_NOTHROW(queue->close());
}

}  // namespace
}  // namespace mlx_like::cuda
