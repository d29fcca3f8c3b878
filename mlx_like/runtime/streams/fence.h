#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "mlx_like/base/small_vector.h"
#include "mlx_like/runtime/backend.h"
#include "mlx_like/runtime/host/failure.h"
#include "mlx_like/runtime/host/wait.h"

namespace mlx_like {

class Worker;

/// The end of one task. It is *submitted* when the task has been handed to its device, and *done*
/// when the device has finished it. On the CPU the two are one moment. It is *settled* when it is
/// done or its device has died.
///
/// Every edge between streams is a wait for a fence. A task that fails still passes its fence.
class Fence {
 public:
  explicit Fence(std::shared_ptr<Worker> worker) : worker_(std::move(worker)) {}

  Worker& worker() const { return *worker_; }
  /// The task's place on its stream, from 1; zero until it is pushed.
  uint64_t ticket() const { return ticket_.load(std::memory_order_acquire); }
  /// For a transfer that has not been pushed: the fence on whose submission it will be.
  std::shared_ptr<Fence> origin() const { return origin_.lock(); }

  bool submitted() const { return submitted_.value() != 0; }
  bool done() const;
  bool settled() const;
  /// `settled`, for a caller that asks again and again, and must learn of a dead device.
  bool poll();
  /// The task went into another framework's graph, whose capture is not known to have ended.
  bool is_being_captured() const;
  void check_not_being_captured() const;

  /// Once it is submitted: what the task as a whole threw, or null.
  const FailureRef& failure() const { return failure_; }

  // These two call no driver, since a parked GPU may be waiting for the calling thread. They throw
  // if they are interrupted, if the device dies, or if they could never end.
  void wait_submitted();
  void wait();

  /// Once it is submitted: whether another queue can wait for it on the device.
  bool has_marker() const { return !marker_.expired(); }
  /// Makes a GPU queue's later work follow this fence, which has a marker or is done.
  void precede(Queue& queue) const;

  // Each calls `action` when the time has come, which may be now. It must not block.
  void when_submitted(std::function<void()> action);
  void when_settled(std::function<void()> action);

  /// The task is to fail instead of waiting or running, unless it is only a point.
  void cancel() { cancelled_ = true; }
  bool is_cancelled() const { return cancelled_; }

  void set_ticket(uint64_t ticket) { ticket_.store(ticket, std::memory_order_release); }
  void set_origin(const std::shared_ptr<Fence>& origin) { origin_ = origin; }
  void set_failure(const FailureRef& failure) { failure_ = failure; }
  void set_captured() { captured_ = true; }

  /// Says that the task is done.
  void finish() { submit(0, nullptr); }
  /// Says that the task will be done when its queue's counter has this value. The marker, of the
  /// same point, may be null. It is not kept alive here, and must last at least until then.
  void submit(uint64_t counter_value, const std::shared_ptr<Marker>& marker);
  /// In a forked child, whose parent runs the actions.
  void forget_actions();

 private:
  void check_alive() const;

  const std::shared_ptr<Worker> worker_;
  std::atomic<uint64_t> ticket_ = 0;
  std::weak_ptr<Fence> origin_;
  HostCounter submitted_;
  uint64_t counter_value_ = 0;
  std::weak_ptr<Marker> marker_;
  Clock::time_point submitted_at_;
  FailureRef failure_;
  bool captured_ = false;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> watched_ = false;
  std::atomic<bool> has_actions_ = false;
  std::vector<std::function<void()>> actions_;
};

using FenceRef = std::shared_ptr<Fence>;
using Fences = SmallVector<FenceRef, 2>;

/// Whether work that this worker runs from now on follows all the fences, with no wait.
bool all_passed(const Fences& fences, const Worker* worker);

/// Calls `callback` on the runtime's callback thread, where it may block, once all have settled.
void call_when_settled(const Fences& fences, std::function<void()> callback);

}  // namespace mlx_like
