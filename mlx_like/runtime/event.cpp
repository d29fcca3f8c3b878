#include "mlx_like/runtime/event.h"

#include <algorithm>
#include <limits>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/streams/observing.h"
#include "mlx_like/runtime/streams/submission.h"
#include "mlx_like/runtime/tasks/event_state.h"

namespace mlx_like {
namespace {

constexpr std::chrono::milliseconds kLookForOrphansEvery{250};

class EventWait : public Task {
 public:
  EventWait(Worker& worker, std::shared_ptr<EventState> timeline, uint64_t value)
      : Task(worker), state_(std::move(timeline)), value_(value), parks_(worker.is_shared()) {}

  std::string describe() const override {
    return concat("a wait for an event to reach ", value_, " (it is at ", state_->relayed_value(),
                  ")");
  }
  bool awaits_user() const override { return state_->relayed_value() < value_; }

  void hold() override {
    while (!parks_ && !state_->wait(value_, Clock::now() + kLookForOrphansEvery)) {
      if (worker().handles > 0 || state_->can_reach(value_)) continue;
      // Nobody can release the stream, or give it more work. What it has fails, and it ends.
      worker().cancel_queued();
      return;
    }
  }

  void run(const Run& run) override {
    if (parks_ && state_->value() < value_) {
      if (run.capturing) refuse_capture("A wait for an event");
      run.queue.wait_for_word(state_->word_for(fence()),
                              std::min<uint64_t>(value_, std::numeric_limits<int64_t>::max()));
    }
    run.signal();
  }

 private:
  const std::shared_ptr<EventState> state_;
  const uint64_t value_;
  const bool parks_;
};

}  // namespace

// The copies of an Event have a count of their own, apart from the runtime's references.
Event::Event() {
  const auto state = std::make_shared<EventState>();
  state_ = {state.get(), [state](EventState*) { state->drop(); }};
}

void Event::wait(uint64_t value, StreamOrDevice s) const {
  const Stream stream = to_stream(s);
  const FenceRef fence =
      submit(std::make_unique<EventWait>(Worker::of(stream), state_->shared_from_this(), value));
  if (observers::is_tracing()) observe_wait(state_, value, fence);
}

void Event::signal(uint64_t value) const { state_->raise(value); }

void Event::signal(uint64_t value, StreamOrDevice s) const {
  const FenceRef fence = fence_after_all(to_stream(s));
  if (!fence) return signal(value);
  if (fence->is_being_captured()) refuse_capture("A signal of an event");
  if (observers::is_tracing()) observe_signal(state_, value, fence);
  state_->raise_after(fence, value);
}

void Event::synchronize(uint64_t value) const { state_->wait(value); }

bool Event::synchronize(uint64_t value, std::chrono::duration<double> timeout) const {
  // A longer time would overflow the clock.
  constexpr std::chrono::duration<double> kCentury = std::chrono::years(100);
  const auto limit = std::chrono::duration_cast<Clock::duration>(
      timeout.count() > 0 ? std::min(timeout, kCentury) : timeout.zero());
  return state_->wait(value, Clock::now() + limit);
}

bool Event::is_signaled(uint64_t value) const { return state_->value() >= value; }

uint64_t Event::value() const { return state_->value(); }

}  // namespace mlx_like
