#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>

#include "mlx_like/runtime/host/failure.h"
#include "mlx_like/runtime/host/fork.h"
#include "mlx_like/runtime/host/locks.h"
#include "mlx_like/runtime/streams/fence.h"

namespace mlx_like {

/// The tasks of one worker that are with its GPU, and a *watcher*: a thread that exists while
/// someone needs to be told of their end. It alone asks the driver about their markers, and
/// so it is the one to find out that the device has died.
class InFlightTasks {
 public:
  using Kept = std::array<std::shared_ptr<const void>, 2>;

  /// `mutex` is the worker's own.
  InFlightTasks(Worker& worker, Mutex& mutex) : worker_(worker), mutex_(mutex) {}

  /// The queue's counter.
  uint64_t reached() const {
    return queue_ != nullptr && !Fork::lost_the_gpu() ? queue_->reached() : last_reached_;
  }
  /// Why no more of this worker's tasks will be done, or null.
  Failure* death() const { return death_.load(std::memory_order_acquire); }
  /// The same, once there is one.
  const FailureRef& cause_of_death() const { return cause_of_death_; }

  void set_queue(const Queue& queue) { queue_ = &queue; }
  /// `kept` lives until the task is done. Any task but the first may lack a marker.
  void add(FenceRef fence, std::shared_ptr<Marker> marker, Kept kept);
  /// The oldest task that is not done, if more than this many are not; else null.
  FenceRef oldest_beyond(size_t count);
  size_t size();

  /// Calls `action` on the watcher once the counter has the value, or the device is dead.
  void when_reached(uint64_t value, std::function<void()> action);

  void die(const FailureRef& cause);
  /// Drops every marker. Nothing is in flight, or the device is dead.
  void clear();

  /// The child of a fork cannot even read the counter, so the parent notes it first.
  void before_fork() { last_reached_ = reached(); }
  void lose_to_fork(const FailureRef& cause);

 private:
  struct Entry {
    FenceRef fence;
    std::shared_ptr<Marker> marker;
    Kept kept;
  };

  void prune();
  void watch();
  void await_oldest();
  /// Runs the actions that are due. False if none is left after that.
  bool settle();

  Worker& worker_;
  Mutex& mutex_;
  const Queue* queue_ = nullptr;
  uint64_t last_reached_ = 0;
  std::deque<Entry> entries_;
  std::shared_ptr<Marker> newest_marker_;
  std::multimap<uint64_t, std::function<void()>> actions_;
  HostCounter requests_;
  bool watching_ = false;
  FailureRef cause_of_death_;
  std::atomic<Failure*> death_ = nullptr;
};

}  // namespace mlx_like
