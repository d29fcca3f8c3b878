#include "mlx_like/runtime/tasks/handoffs.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "mlx_like/runtime/streams/deferred_launches.h"
#include "mlx_like/runtime/streams/waits_for.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

using namespace std::chrono_literals;

/// Smaller values are bounded by the length of a stream's queue (backlog.h).
constexpr size_t kLeastBytes = size_t{64} << 10;
/// A stream may be ahead by so many bytes, or by a quarter of a memory limit if that is less.
constexpr size_t kAllowance = size_t{256} << 20;
constexpr size_t kAllowancesInLimit = 4;
/// And always by so many values, so that the two streams overlap.
constexpr size_t kLeastValues = 2;
/// A consumer that stands still so long may be in a host call that waits for the producer.
constexpr Clock::duration kPatience = 1s;
constexpr Clock::duration kSlice = 50ms;

struct Handoff {
  std::weak_ptr<Storage> value;
  size_t bytes;
  const Worker* producer;
  /// The producer's tasks beyond this ticket are younger than the consumer.
  uint64_t last_ticket;
  FenceRef consumer;
};

/// All but `bytes` need Lock::waits.
struct Ledger {
  std::vector<Handoff> entries;
  std::atomic<size_t> bytes = 0;
  size_t size_when_pruned = 0;

  void prune() {
    std::erase_if(entries, [this](const Handoff& entry) {
      const bool is_over = entry.consumer->settled();
      if (is_over) bytes -= entry.bytes;
      return is_over;
    });
    size_when_pruned = entries.size();
  }
};

Ledger& ledger() {
  static auto* const instance = new Ledger;
  return *instance;
}

size_t allowance() {
  size_t bytes = kAllowance;
  for (const Pool* pool : Pool::all())
    bytes = std::min(bytes, pool->memory_limit() / kAllowancesInLimit);
  return bytes;
}

/// The oldest consumer, if the producer is too far ahead. Those on these streams do not count.
FenceRef consumer_to_await(const Task& producer, const std::vector<const Worker*>& stuck) {
  const size_t allowed = allowance();
  const auto lock = locked(Lock::waits);
  ledger().prune();
  const Handoff* oldest = nullptr;
  size_t bytes = 0;
  size_t count = 0;
  for (const Handoff& entry : ledger().entries) {
    if (entry.producer != &producer.worker() || !entry.value.expired()) continue;
    if (entry.last_ticket >= producer.fence()->ticket()) break;
    if (std::ranges::find(stuck, &entry.consumer->worker()) != stuck.end()) continue;
    if (oldest == nullptr) oldest = &entry;
    bytes += entry.bytes;
    if (++count > kLeastValues && bytes > allowed) return oldest->consumer;
  }
  return nullptr;
}

/// False if the consumer is stuck.
bool await(Fence& consumer) {
  Worker& worker = consumer.worker();
  const auto position = [&] { return worker.progress().value() + worker.in_flight().reached(); };
  DeferredLaunches::flush();
  Clock::time_point moved_at = Clock::now();
  for (uint64_t seen = position(); !consumer.poll();) {
    const uint64_t next = worker.progress().value() + 1;
    if (worker.stalled_before == next || is_held_by_event(worker, consumer.ticket())) return false;
    const Clock::time_point end = Clock::now() + kSlice;
    if (consumer.submitted()) {
      poll_until([&] { return consumer.poll() || Clock::now() > end; });
    } else {
      worker.progress().wait(consumer.ticket(), end);
    }
    if (const uint64_t now = position(); std::exchange(seen, now) != now) {
      moved_at = Clock::now();
    } else if (Clock::now() - moved_at > kPatience) {
      worker.stalled_before = next;
    }
  }
  return true;
}

}  // namespace

void note_handoff(const StorageRef& value, const Task& consumer) {
  const Buffer& home = *value->home();
  if (home.bytes() < kLeastBytes || !value->take_first_handoff(consumer.worker())) return;
  Worker& producer = home.ready()->worker();
  const FenceRef last = producer.last_fence();
  if (!last || producer.is_shared() || consumer.worker().is_shared()) return;
  const auto lock = locked(Lock::waits);
  Ledger& all = ledger();
  if (all.entries.size() > 2 * all.size_when_pruned) all.prune();
  all.entries.push_back({value, home.bytes(), &producer, last->ticket(), consumer.fence()});
  all.bytes += home.bytes();
}

void await_consumers(const Task& producer) {
  if (ledger().bytes == 0 || producer.worker().is_shared()) return;
  std::vector<const Worker*> stuck;
  while (const FenceRef consumer = consumer_to_await(producer, stuck)) {
    if (!await(*consumer)) stuck.push_back(&consumer->worker());
  }
}

}  // namespace mlx_like
