#include "mlx_like/runtime/streams/in_flight_tasks.h"

#include <system_error>
#include <thread>
#include <vector>

#include "mlx_like/runtime/host/threads.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

constexpr size_t kPruneEvery = 16;

}  // namespace

void InFlightTasks::add(FenceRef fence, std::shared_ptr<Marker> marker, Kept kept) {
  const std::lock_guard lock(mutex_);
  // Reading the counter is a cache miss, so it is done for several tasks at once.
  if (marker || entries_.size() % kPruneEvery == 0) prune();
  if (marker) newest_marker_ = marker;
  entries_.push_back({std::move(fence), std::move(marker), std::move(kept)});
}

FenceRef InFlightTasks::oldest_beyond(size_t count) {
  const std::lock_guard lock(mutex_);
  if (entries_.size() > count) prune();
  return entries_.size() > count ? entries_.front().fence : nullptr;
}

size_t InFlightTasks::size() {
  const std::lock_guard lock(mutex_);
  prune();
  return entries_.size();
}

void InFlightTasks::when_reached(uint64_t value, std::function<void()> action) {
  const std::lock_guard lock(mutex_);
  actions_.emplace(value, std::move(action));
  requests_.raise(requests_.value() + 1);
  if (watching_) return;
  try {
    start_thread("mx watcher", [this, alive = worker_.shared_from_this()] { watch(); });
    watching_ = true;
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the next call tries again.
  }
}

void InFlightTasks::die(const FailureRef& cause) {
  const std::lock_guard lock(mutex_);
  if (cause_of_death_) return;
  cause_of_death_ = cause;
  death_.store(cause.get(), std::memory_order_release);
}

void InFlightTasks::clear() {
  const std::lock_guard lock(mutex_);
  last_reached_ = reached();
  entries_.clear();
  newest_marker_.reset();
}

void InFlightTasks::lose_to_fork(const FailureRef& cause) {
  watching_ = false;
  die(cause);
}

void InFlightTasks::prune() {
  if (entries_.empty()) return;
  const uint64_t counter = reached();
  while (!entries_.empty() && entries_.front().fence->ticket() <= counter) entries_.pop_front();
}

void InFlightTasks::watch() {
  while (true) {
    const uint64_t requests = requests_.value();
    if (settle()) {
      await_oldest();
    } else if (!requests_.sleep_until(requests + 1, Clock::now() + kIdleThreadLife)) {
      const std::lock_guard lock(mutex_);
      if (!actions_.empty()) continue;
      watching_ = false;
      return;
    }
  }
}

// Whatever was asked for, it waits for the oldest task, so a later request is never kept waiting.
void InFlightTasks::await_oldest() {
  Entry oldest;
  std::shared_ptr<Marker> any_marker;
  {
    const std::lock_guard lock(mutex_);
    prune();
    if (entries_.empty()) return;
    oldest = entries_.front();
    any_marker = newest_marker_;
  }
  if (spin_until([&] { return reached() >= oldest.fence->ticket(); }, kSpinTime)) return;
  try {
    if (oldest.marker) return oldest.marker->wait();
    // Any marker throws if the device has died.
    any_marker->completed();
    std::this_thread::sleep_for(kSpinTime);
  } catch (const std::exception&) {
    die(std::make_shared<Failure>(std::current_exception()));
  }
}

bool InFlightTasks::settle() {
  std::vector<std::function<void()>> due;
  bool more = false;
  {
    const std::lock_guard lock(mutex_);
    const auto end = death() != nullptr ? actions_.end() : actions_.upper_bound(reached());
    for (auto action = actions_.begin(); action != end; ++action) {
      due.push_back(std::move(action->second));
    }
    actions_.erase(actions_.begin(), end);
    more = !actions_.empty();
  }
  for (const auto& action : due) action();
  return more;
}

}  // namespace mlx_like
