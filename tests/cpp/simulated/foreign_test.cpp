#include "tests/simulated/foreign.h"

#include <catch2/catch.hpp>
#include <deque>

#include "mlx_like/interop/borrowing.h"
#include "mlx_like/interop/foreign_streams.h"
#include "mlx_like/transforms/commit.h"
#include "tests/cpp/support/helpers.h"
#include "tests/simulated/memory.h"

using namespace mlx_like;
using namespace mlx_like::testing;
using cuda::RawStreamScope;

namespace {

constexpr int64_t kCount = 10'000;

/// Another framework's stream.
struct PeerStream {
  ~PeerStream() { simulated::destroy_stream(handle); }

  /// Queues a kernel that fills this memory.
  void fill(const Tensor& memory, float value) const {
    auto* elements = reinterpret_cast<float*>(simulated::resolve(0, memory.data));
    simulated::launch(handle, [elements, value, count = element_count(memory.shape)] {
      std::fill_n(elements, count, value);
    });
  }

  /// Queues a kernel that reads the last element of this memory.
  void peek(const Tensor& memory, float& into) const {
    const auto* elements = reinterpret_cast<const float*>(simulated::resolve(0, memory.data));
    simulated::launch(handle, [&into, last = elements + memory.shape[0] - 1] { into = *last; });
  }

  float last_of(const Tensor& memory) const {
    float last = 0;
    peek(memory, last);
    synchronize();
    return last;
  }

  void synchronize() const { simulated::synchronize_stream(handle); }

  const uintptr_t handle = simulated::create_stream();
};

/// Keeps a peer's stream busy until it is opened, or until the test ends in any way.
struct Busy : Gate {
  explicit Busy(uintptr_t handle) {
    simulated::launch(handle, [event = event()] { event.synchronize(); });
  }
};

/// Another framework's floats on the first GPU. The event is signalled when they are freed.
Tensor peer_memory(const Event& freed = {}) {
  constexpr Place kPlace{Place::Kind::device, 0};
  constexpr size_t kBytes = kCount * sizeof(float);
  const std::shared_ptr<void> owner(simulated::allocate(kPlace, kBytes), [=](void* memory) {
    simulated::poison(memory, kBytes);
    simulated::free(kPlace, memory, kBytes);
    freed.signal();
  });
  return {static_cast<std::byte*>(owner.get()), float32, {kCount}, {1}, owner};
}

/// Captures a stream until it is ended, or until the test ends in any way.
struct Capture {
  explicit Capture(uintptr_t handle) : handle(handle) { simulated::begin_capture(handle); }
  ~Capture() { end(); }
  std::shared_ptr<const simulated::Graph> end() const { return simulated::end_capture(handle); }

  uintptr_t handle;
};

}  // namespace

TEST_CASE("scopes nest, belong to one thread, and do not touch their handles") {
  const Stream outer = to_stream({});
  {
    const RawStreamScope first(0, 0xbad0);
    CHECK(to_stream({}) == first.stream());
    try {
      const RawStreamScope second(0, 0xbad8);
      CHECK(cuda::get_raw_stream() == 0xbad8);
      throw std::runtime_error("on purpose");
    } catch (const std::runtime_error&) {
      CHECK(cuda::get_raw_stream() == 0xbad0);
    }
    CHECK(cuda::get_raw_stream(1) == 0);
    uintptr_t elsewhere = 1;
    std::jthread([&] { elsewhere = cuda::get_raw_stream(); }).join();
    CHECK(elsewhere == 0);
  }
  CHECK(cuda::get_raw_stream() == 0);
  CHECK(to_stream({}) == outer);
}

TEST_CASE("the default stream's handles may be entered") {
  const RawStreamScope scope(0, GENERATE(0, 1, 2));
  CHECK(sum(ones({kCount})).item<float>() == kCount);
}

TEST_CASE("work in a scope takes its place among the peer's, and the host does not wait for it") {
  const PeerStream peer;
  const Tensor input = peer_memory();
  float seen = 0;
  const Busy busy(peer.handle);
  peer.fill(input, 3);
  const RawStreamScope scope(0, peer.handle);
  const array y = borrow(input, Device::gpu, scope.stream()) * 2.0f;
  const Loan output = lend(y, Device::gpu, peer.handle);
  peer.peek(output.memory, seen);
  peer.fill(input, 100);
  CHECK_FALSE(y.is_ready());
  busy.open();
  peer.synchronize();
  CHECK(seen == 6.0f);
}

TEST_CASE("work in a scope follows its inputs from any device") {
  const Stream producer = new_stream(GENERATE(from_range(all_devices())));
  const PeerStream peer;
  const RawStreamScope scope(0, peer.handle);
  for (int i = 0; i < 20; ++i) {
    const array y = negative(full({kCount}, i, float32, producer));
    CHECK(peer.last_of(lend(y, Device::gpu, peer.handle).memory) == -i);
  }
}

TEST_CASE("after its scope, a stream may be destroyed with our arrays alive and its work queued") {
  std::vector<array> results;
  std::optional<Busy> busy;
  {
    const PeerStream peer;
    busy.emplace(peer.handle);
    const RawStreamScope scope(0, peer.handle);
    results.push_back(ones({kCount}));
    async_eval(results);
    results.push_back(negative(results[0]));
  }
  const array later = results[0] + results[1];
  async_eval(later);
  CHECK_FALSE(later.is_ready());
  busy.reset();
  CHECK(floats(later) == Floats(kCount, 0.0f));
  CHECK(floats(results[1]) == Floats(kCount, -1.0f));
  results.clear();
  CHECK(loads_and_frees());
}

TEST_CASE("an op on a scope's stream is refused once the scope is closed") {
  Stream stream;
  {
    const PeerStream peer;
    const RawStreamScope scope(0, peer.handle);
    stream = scope.stream();
    ones({2}).eval();
  }
  CHECK_THROWS_WITH(ones({2}, stream).eval(), Catch::Contains("scope"));
}

TEST_CASE("a new stream behind an old handle follows our work on the old stream") {
  std::optional<array> x;
  std::optional<Busy> busy;
  uintptr_t old_handle = 0;
  {
    const PeerStream peer;
    old_handle = peer.handle;
    busy.emplace(peer.handle);
    const RawStreamScope scope(0, peer.handle);
    x = ones({kCount});
  }
  std::deque<PeerStream> peers(1);
  while (peers.back().handle < old_handle) peers.emplace_back();
  REQUIRE(peers.back().handle == old_handle);
  const RawStreamScope scope(0, old_handle);
  const array y = negative(*x);
  async_eval(y);
  busy.reset();
  CHECK(floats(y) == Floats(kCount, -1.0f));
}

TEST_CASE("a consumer's stream waits for a slow loan, and the host does not") {
  const PeerStream peer;
  const Stream slow = new_stream(Device::gpu);
  const Busy busy(cuda::export_stream(slow));
  const array x = full({kCount}, 5.0f, slow);
  const Loan loan = lend(x, Device::gpu, peer.handle);
  float seen = 0;
  peer.peek(loan.memory, seen);
  CHECK_FALSE(x.is_ready());
  busy.open();
  peer.synchronize();
  CHECK(seen == 5.0f);
}

TEST_CASE("lent memory outlives its array, is never cached, and is never updated in place") {
  const PeerStream peer;
  array x = ones({kCount});
  const Loan loan = lend(x, Device::gpu, peer.handle);
  CHECK(floats(negative(x, Device::cpu)) == Floats(kCount, -1.0f));
  peer.fill(loan.memory, 2);
  peer.synchronize();
  CHECK(floats(negative(x, Device::cpu)) == Floats(kCount, -2.0f));
  x = slice_update(x, array(9.0f), {kCount - 1}, {kCount});
  x.eval();
  for (int i = 0; i < 10; ++i) zeros({kCount}).eval();
  CHECK(peer.last_of(loan.memory) == 2.0f);
}

TEST_CASE("a loan that is dropped while the peer's kernels are queued goes to no other stream") {
  const PeerStream peer;
  float seen = 0;
  std::optional<Busy> busy;
  {
    const RawStreamScope scope(0, peer.handle);
    const array x = full({kCount}, 5.0f);
    x.eval();
    const Loan loan = lend(x, Device::gpu, peer.handle);
    busy.emplace(peer.handle);
    peer.peek(loan.memory, seen);
  }
  for (int i = 0; i < 10; ++i) full({kCount}, 9.0f, Device::gpu).eval();
  busy->open();
  peer.synchronize();
  CHECK(seen == 5.0f);
}

TEST_CASE("a host call that needs the foreign stream which waits for it throws") {
  const PeerStream peer;
  const auto reenter = [handle = peer.handle](const std::vector<array>&) {
    const RawStreamScope inner(0, handle);
    const array x = ones({2});
    x.eval();
    return std::vector{x};
  };
  const RawStreamScope scope(0, peer.handle);
  const array y = host_call(reenter, {}, {{2}}, {float32})[0] + 1.0f;
  CHECK_THROWS_WITH(y.eval(), Catch::Contains("deadlock"));
}

TEST_CASE("a graph keeps an array that was lent to its capture") {
  const PeerStream peer;
  float seen = 0;
  std::optional<array> x = full({kCount}, 5.0f);
  x->eval();
  const Capture capture(peer.handle);
  peer.peek(lend(*x, Device::gpu, peer.handle).memory, seen);
  const size_t active = get_active_memory();
  x.reset();
  CHECK(get_active_memory() == active);
}

TEST_CASE("borrowed memory that was lent again goes back to its owner") {
  const PeerStream peer;
  const Event freed;
  lend(borrow(peer_memory(freed), Device::gpu), Device::gpu, peer.handle);
  CHECK(freed.synchronize(1, std::chrono::seconds(30)));
}

TEST_CASE("a failed array is not lent") {
  CHECK_THROWS_AS(lend(ones({int64_t{1} << 46}), Device::gpu), OutOfMemory);
}

TEST_CASE("borrowed memory is read after its producer, and given back after its last reader") {
  const Stream reader = new_stream(GENERATE(from_range(all_devices())));
  const PeerStream peer;
  const Event freed;
  const Busy busy(peer.handle);
  const array y = [&] {
    const Tensor memory = peer_memory(freed);
    peer.fill(memory, 4);
    const RawStreamScope scope(0, peer.handle);
    return negative(borrow(memory, Device::gpu, scope.stream()), reader);
  }();
  async_eval(y);
  CHECK_FALSE(y.is_ready());
  CHECK_FALSE(freed.is_signaled());
  busy.open();
  CHECK(floats(y) == Floats(kCount, -4.0f));
  freed.synchronize();
}

TEST_CASE("an event holds a foreign stream's own work until it is signalled") {
  const bool from_stream = GENERATE(false, true);
  const PeerStream peer;
  const Gate gate;
  const Event passed;
  const Event done;
  {
    const RawStreamScope scope(0, peer.handle);
    gate.event().wait(1, scope.stream());
    simulated::launch(peer.handle, [passed] { passed.signal(); });
    done.signal(1, scope.stream());
  }
  CHECK_FALSE(done.synchronize(1, std::chrono::milliseconds(20)));
  CHECK_FALSE(passed.is_signaled());
  from_stream ? gate.event().signal(1, new_stream(Device::gpu)) : gate.open();
  done.synchronize();
  CHECK(passed.is_signaled());
}

TEST_CASE("a stream waits for a peer's flag") {
  const PeerStream peer;
  const Stream stream = new_stream(Device::gpu);
  const Tensor memory = peer_memory();
  auto* flag = reinterpret_cast<uint32_t*>(simulated::resolve(0, memory.data));
  *flag = 0;
  ones({2}, stream).eval();
  cuda::stream_wait_value(reinterpret_cast<const uint32_t*>(memory.data), 7, stream);
  const array x = ones({2}, stream);
  async_eval(x);
  await_submission(stream);
  CHECK_FALSE(x.is_ready());
  simulated::launch(peer.handle, [flag] { std::atomic_ref(*flag).store(7); });
  CHECK(floats(x) == Floats{1, 1});
}

TEST_CASE("a captured graph replays on new values, in memory that lives as long as it does") {
  const PeerStream peer;
  const Event freed;
  Tensor input = peer_memory(freed);
  const array weights = counting({kCount});
  Tensor output;
  std::shared_ptr<const simulated::Graph> graph;
  {
    const Capture capture(peer.handle);
    RawStreamScope scope(0, peer.handle);
    const array x = borrow(input, Device::gpu, scope.stream());
    const array y = max(x) * weights + astype(from_a_new_kernel({kCount}, {}), float32);
    output = lend(y, Device::gpu, peer.handle).memory;
    scope.close();
    graph = capture.end();
  }
  input.owner = output.owner = nullptr;
  for (const float value : {2.0f, 3.0f}) {
    clear_cache();
    const std::vector<array> others{counting({kCount}), counting({kCount}), counting({1})};
    peer.fill(input, value);
    simulated::replay(graph, peer.handle);
    CHECK(peer.last_of(output) == value * (kCount - 1) + 1);
    for (const array& other : others) CHECK(floats(other).back() == other.size() - 1);
  }
  CHECK_FALSE(freed.is_signaled());
  graph.reset();
  freed.synchronize();
}

TEST_CASE("an update on a peer's busy stream is rolled back, and the host does not wait for it") {
  const PeerStream peer;
  RawStreamScope scope(0, peer.handle);
  const array table = counting({3});
  array weights = counting({kCount});
  const auto step = [&](int index) {
    weights = commit({weights + take(table, array({index}), 0)}, {weights})[0];
  };
  step(1);
  eval(weights);
  {
    const Busy busy(peer.handle);
    for (const int index : {2, 3, 2}) {
      step(index);
      async_eval(weights);
    }
    CHECK_FALSE(weights.is_ready());
  }
  CHECK_THROWS_AS(eval(weights), IndexError);
  CHECK(floats(weights).back() == kCount + 4);
}

TEST_CASE("a bad index in one replay of a captured update undoes no later one") {
  const PeerStream peer;
  const Tensor input = peer_memory();
  const array table = counting({3}), weights = counting({kCount});
  Tensor output;
  std::shared_ptr<const simulated::Graph> graph;
  {
    const Capture capture(peer.handle);
    RawStreamScope scope(0, peer.handle);
    const array indices = astype(borrow(input, Device::gpu, scope.stream()), int32);
    const array updated = commit({weights + take(table, indices, 0)}, {weights})[0];
    output = lend(updated, Device::gpu, peer.handle).memory;
    scope.close();
    graph = capture.end();
  }
  for (const float index : {3.0f, 2.0f}) {
    peer.fill(input, index);
    simulated::replay(graph, peer.handle);
  }
  CHECK(peer.last_of(output) == kCount + 1);
}

TEST_CASE("a capture survives another thread's work, drops and clear_cache") {
  const PeerStream peer;
  std::optional<array> earlier;
  {
    const RawStreamScope scope(0, peer.handle);
    earlier = ones({1 << 20});
  }
  const Capture capture(peer.handle);
  RawStreamScope scope(0, peer.handle);
  const Loan loan = lend(full({kCount}, 8.0f), Device::gpu, peer.handle);
  std::jthread([&] {
    earlier->bytes();
    earlier.reset();
    loads_and_frees();
  }).join();
  scope.close();
  simulated::replay(capture.end(), peer.handle);
  CHECK(peer.last_of(loan.memory) == 8.0f);
}

TEST_CASE("what cannot be captured throws, and names the capture") {
  const PeerStream peer;
  const Stream outside = new_stream(GENERATE(from_range(all_devices())));
  const Gate gate(outside);
  const array unfinished = ones({4}, outside);
  async_eval(unfinished);
  const Capture capture(peer.handle);
  const RawStreamScope scope(0, peer.handle);
  const auto names_it = Catch::Contains("captur");
  SECTION("an unfinished input") { CHECK_THROWS_WITH(eval(negative(unfinished)), names_it); }
  SECTION("a read") { CHECK_THROWS_WITH(sum(ones({4})).item<float>(), names_it); }
  SECTION("a consumer on the CPU") {
    CHECK_THROWS_WITH(sum(ones({4}), Device::cpu).item<float>(), names_it);
  }
  SECTION("a wait") { CHECK_THROWS_WITH(Event().wait(), names_it); }
  SECTION("a signal") { CHECK_THROWS_WITH(Event().signal(1, scope.stream()), names_it); }
}
