#include "mlx_like/runtime/event.h"

#include <algorithm>

#include "mlx_like/runtime/worker.h"

namespace mlx_like {
namespace {

/// On a GPU stream the earlier work is only with the driver, so the thread waits for it first.
class SignalTask : public Task {
 public:
  SignalTask(Worker& worker, std::shared_ptr<HostCounter> counter, uint64_t value)
      : Task(worker), earlier_(worker.last_fence()), counter_(std::move(counter)), value_(value) {}

  void run(Queue& queue, uint64_t signal) override {
    if (earlier_) earlier_->hold();
    counter_->raise(value_);
    queue.signal(signal);
  }

  // A dead device must not leave the event's waiters asleep.
  void spoil(const FailureRef& /*failure*/) override { counter_->raise(value_); }

 private:
  FenceRef earlier_;
  std::shared_ptr<HostCounter> counter_;
  uint64_t value_;
};

}  // namespace

Event::Event() : counter_(std::make_shared<HostCounter>()) {}

void Event::wait(uint64_t value, StreamOrDevice s) const {
  enqueue(to_stream(s), [counter = counter_, value](Queue&) { counter->wait(value); });
}

void Event::signal(uint64_t value) const { counter_->raise(value); }

void Event::signal(uint64_t value, StreamOrDevice s) const {
  Worker& worker = Worker::of(to_stream(s));
  const std::lock_guard lock(scheduling_mutex());
  worker.push(std::make_unique<SignalTask>(worker, counter_, value));
}

void Event::synchronize(uint64_t value) const { counter_->wait(value); }

bool Event::synchronize(uint64_t value, std::chrono::duration<double> timeout) const {
  // A longer time would overflow the clock.
  constexpr std::chrono::duration<double> kCentury = std::chrono::years(100);
  const auto limit = std::chrono::duration_cast<Clock::duration>(
      timeout.count() > 0 ? std::min(timeout, kCentury) : timeout.zero());
  return counter_->wait(value, Clock::now() + limit);
}

bool Event::is_signaled(uint64_t value) const { return counter_->value() >= value; }

uint64_t Event::value() const { return counter_->value(); }

}  // namespace mlx_like
