#include "mlx_like/runtime/fence.h"

#include <algorithm>

namespace mlx_like {

void Fence::wait() const {
  submitted_.wait(1);
  if (spin_until([this] { return done(); }, kSpinTime)) return;
  // Only the driver knows of a dead device, and a sleep inside the driver cannot be interrupted.
  const std::shared_ptr<Marker> marker = marker_.lock();
  poll_until([&] { return done() || !marker || marker->completed(); });
}

void Fence::hold() const {
  submitted_.wait(1);
  if (spin_until([this] { return done(); }, kSpinTime)) return;
  if (const std::shared_ptr<Marker> marker = marker_.lock()) marker->wait();
}

void Fence::precede(Queue& queue) const {
  submitted_.wait(1);
  if (done()) return;
  if (const std::shared_ptr<Marker> marker = marker_.lock()) queue.wait(*marker);
}

void Fence::when_submitted(std::function<void()> action) {
  {
    const std::lock_guard lock(actions_mutex_);
    if (!submitted()) {
      actions_.push_back(std::move(action));
      return;
    }
  }
  action();
}

void Fence::submit(const Queue* queue, uint64_t ticket, const std::shared_ptr<Marker>& marker) {
  queue_ = queue;
  ticket_ = ticket;
  marker_ = marker;
  submitted_.raise(1);
  std::vector<std::function<void()>> actions;
  {
    const std::lock_guard lock(actions_mutex_);
    actions.swap(actions_);
  }
  for (const auto& action : actions) action();
}

bool all_passed(const Fences& fences, const Worker* worker) {
  return std::all_of(fences.begin(), fences.end(), [worker](const FenceRef& fence) {
    return &fence->worker() == worker || fence->done();
  });
}

}  // namespace mlx_like
