#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "mlx_like/base/small_vector.h"
#include "mlx_like/runtime/backend.h"
#include "mlx_like/runtime/wait.h"

namespace mlx_like {

class Worker;

/// The end of one task. It is *submitted* when the stream's thread has handed the task to its
/// device, and *done* when the device has finished it. On the CPU the two are one moment.
///
/// Every edge between streams is a wait for a fence. A task that fails still passes its fence.
class Fence {
 public:
  explicit Fence(Worker& worker) : worker_(worker) {}

  Worker& worker() const { return worker_; }

  bool submitted() const { return submitted_.value() != 0; }
  bool done() const { return submitted() && (queue_ == nullptr || queue_->reached() >= ticket_); }

  /// Blocks a user's thread until done. Throws if it is interrupted or the device dies.
  void wait() const;

  /// Blocks a stream's thread until done. Throws if the device dies.
  void hold() const;

  /// Makes a GPU queue's later work follow this fence, and blocks its thread as little as it can.
  void precede(Queue& queue) const;

  /// Calls `action` when the fence is submitted, which may be now. It must not block.
  void when_submitted(std::function<void()> action);

  /// Says that the task is done.
  void finish() { submit(nullptr, 0, nullptr); }
  /// Says that the task will be done when the queue's counter reaches the ticket. The marker, of
  /// the same point, is not kept alive here, and must last at least until then.
  void submit(const Queue* queue, uint64_t ticket, const std::shared_ptr<Marker>& marker);

 private:
  Worker& worker_;
  HostCounter submitted_;
  const Queue* queue_ = nullptr;
  uint64_t ticket_ = 0;
  std::weak_ptr<Marker> marker_;
  std::mutex actions_mutex_;
  std::vector<std::function<void()>> actions_;
};

using FenceRef = std::shared_ptr<Fence>;
using Fences = SmallVector<FenceRef, 2>;

/// Whether work that this worker runs from now on follows all the fences, with no wait.
bool all_passed(const Fences& fences, const Worker* worker);

}  // namespace mlx_like
