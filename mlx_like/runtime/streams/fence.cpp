#include "mlx_like/runtime/streams/fence.h"

#include <algorithm>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/host/locks.h"
#include "mlx_like/runtime/streams/deferred_launches.h"
#include "mlx_like/runtime/streams/waits_for.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

/// Only the driver knows of a dead device. It is asked about work that has taken this long.
constexpr std::chrono::milliseconds kOverdue{20};

class CallbackTask : public Task {
 public:
  CallbackTask(Worker& worker, std::function<void()> callback)
      : Task(worker), callback_(std::move(callback)) {}

  std::string describe() const override { return "a callback"; }
  bool runs_user_code() const override { return true; }
  void run(const Run& /*run*/) override { callback_(); }

 private:
  std::function<void()> callback_;
};

Worker& callback_worker() {
  static Worker& worker = Worker::create_internal(Device::cpu);
  return worker;
}

}  // namespace

bool Fence::done() const {
  return submitted() && (counter_value_ == 0 || worker_->in_flight().reached() >= counter_value_);
}

bool Fence::settled() const { return done() || worker_->in_flight().death() != nullptr; }

bool Fence::poll() {
  if (settled()) return true;
  if (submitted() && !watched_.load(std::memory_order_relaxed) &&
      Clock::now() - submitted_at_ > kOverdue && !watched_.exchange(true)) {
    when_settled([] {});
  }
  return false;
}

bool Fence::is_being_captured() const {
  return submitted() && captured_ && worker_->is_capturing();
}

void Fence::check_not_being_captured() const {
  if (!is_being_captured()) return;
  fail<std::runtime_error>("capture", "An array that is being captured into a CUDA graph on ",
                           worker_->name(),
                           " has no value yet, so it cannot be read or used on another stream.");
}

void Fence::wait_submitted() {
  if (submitted()) return;
  DeferredLaunches::flush();
  check_alive();
  if (worker_->is_foreign && !is_runtime_thread()) return worker_->drive(*this);
  const NestedWait nested(*this);
  while (!submitted_.wait(1, Clock::now() + std::chrono::seconds(1))) worker_->ensure_thread();
}

void Fence::wait() {
  wait_submitted();
  if (done()) return;
  DeferredLaunches::flush_before_waiting_for(*this);
  poll_until([this] { return poll(); });
  if (!done()) check_alive();
}

void Fence::precede(Queue& queue) const {
  if (done()) return;
  check_alive();
  if (const std::shared_ptr<Marker> marker = marker_.lock()) queue.wait(*marker);
}

void Fence::when_submitted(std::function<void()> action) {
  {
    const auto lock = locked(Lock::fences);
    // Either `submit` sees this flag, or this sees the submission.
    has_actions_ = true;
    if (!submitted()) {
      actions_.push_back(std::move(action));
      return;
    }
  }
  action();
}

void Fence::when_settled(std::function<void()> action) {
  if (settled()) return action();
  when_submitted([this, action = std::move(action)]() mutable {
    if (settled()) return action();
    worker_->in_flight().when_reached(counter_value_, std::move(action));
  });
}

void Fence::submit(uint64_t counter_value, const std::shared_ptr<Marker>& marker) {
  counter_value_ = counter_value;
  if (counter_value != 0) {
    marker_ = marker;
    submitted_at_ = Clock::now();
  }
  submitted_.raise(1);
  if (!has_actions_) return;
  std::vector<std::function<void()>> actions;
  {
    const auto lock = locked(Lock::fences);
    actions.swap(actions_);
  }
  for (const auto& action : actions) action();
}

void Fence::forget_actions() { has_actions_ = false; }

void Fence::check_alive() const {
  if (Failure* death = worker_->in_flight().death()) death->raise();
}

bool all_passed(const Fences& fences, const Worker* worker) {
  return std::all_of(fences.begin(), fences.end(), [worker](const FenceRef& fence) {
    return &fence->worker() == worker || fence->done();
  });
}

void call_when_settled(const Fences& fences, std::function<void()> callback) {
  struct Countdown {
    std::atomic<size_t> left;
    std::function<void()> callback;
  };
  const auto countdown = std::make_shared<Countdown>(fences.size() + 1, std::move(callback));
  const auto count_one = [countdown] {
    if (--countdown->left > 0) return;
    Worker& worker = callback_worker();
    worker.push(std::make_unique<CallbackTask>(worker, std::exchange(countdown->callback, {})));
  };
  for (const FenceRef& fence : fences) fence->when_settled(count_one);
  count_one();
}

}  // namespace mlx_like
