#include "mlx_like/runtime/tasks/event_state.h"

#include <algorithm>
#include <limits>

#include "mlx_like/runtime/host/fork.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

// The GPU compares by a signed difference.
constexpr uint64_t kHighestWord = std::numeric_limits<int64_t>::max();

/// A word stays allocated while a queue waits on it, even if its event is dropped.
struct WordInUse {
  BufferRef word;
  FenceRef waiter;
};

std::vector<WordInUse>& words_in_use() {
  static auto* const instance = new std::vector<WordInUse>;
  return *instance;
}

std::atomic_ref<uint64_t> word_of(const Buffer& buffer) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(buffer.memory()));
}

}  // namespace

uint64_t EventState::value() {
  const auto lock = locked(Lock::events);
  for (const Signal& signal : pending_) {
    if (signal.value > counter_.value() && signal.fence->done() &&
        signal.fence->worker().in_flight().death() == nullptr) {
      publish(signal.value);
    }
  }
  return counter_.value();
}

void EventState::raise(uint64_t value) {
  const auto lock = locked(Lock::events);
  publish(value);
}

void EventState::raise_after(const FenceRef& fence, uint64_t value) {
  {
    const auto lock = locked(Lock::events);
    pending_.push_back({fence, value});
  }
  fence->when_settled([self = shared_from_this(), key = fence.get()] { self->settle(key); });
}

void EventState::settle(const Fence* fence) {
  const auto lock = locked(Lock::events);
  const auto signal =
      std::ranges::find(pending_, fence, [](const Signal& s) { return s.fence.get(); });
  InFlightTasks& flight = signal->fence->worker().in_flight();
  if (flight.death() != nullptr && !failure_ && signal->value > counter_.value()) {
    failure_ = flight.cause_of_death();
    sound_through_ = counter_.value();
  }
  publish(signal->value);
  pending_.erase(signal);
}

void EventState::publish(uint64_t value) {
  if (value <= counter_.value()) return;
  if (word_ && !Fork::lost_the_gpu()) {
    word_of(*word_).store(std::min(value, kHighestWord), std::memory_order_release);
  }
  counter_.raise(value);
}

bool EventState::wait(uint64_t value, Clock::time_point deadline) {
  if (this->value() < value && !counter_.wait(value, deadline)) return false;
  const auto lock = locked(Lock::events);
  if (failure_ && value > sound_through_) failure_->raise();
  return true;
}

bool EventState::can_reach(uint64_t value) {
  if (!is_dropped_) return true;
  const auto lock = locked(Lock::events);
  return counter_.value() >= value ||
         std::ranges::any_of(pending_, [value](const Signal& s) { return s.value >= value; });
}

const uint64_t* EventState::word_for(const FenceRef& waiter) {
  auto fresh = std::make_shared<Buffer>(Place{Place::Kind::pinned}, sizeof(uint64_t));
  fresh->allocate(nullptr);
  const auto lock = locked(Lock::events);
  if (!word_) {
    word_ = fresh;
    word_of(*word_).store(std::min(counter_.value(), kHighestWord), std::memory_order_release);
  }
  std::erase_if(words_in_use(), [](const WordInUse& use) { return use.waiter->settled(); });
  words_in_use().push_back({word_, waiter});
  return reinterpret_cast<const uint64_t*>(word_->memory());
}

void EventState::release_parked_streams() {
  const auto lock = locked(Lock::events);
  for (const WordInUse& use : words_in_use()) word_of(*use.word).store(kHighestWord);
}

}  // namespace mlx_like
