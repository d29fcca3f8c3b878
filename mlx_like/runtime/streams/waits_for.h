// Who waits for whom: for telling a deadlock from a long wait, and for saying so in words.
#pragma once

#include <cstdint>
#include <functional>

#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {

/// Marks the calling thread as running a user's code in this worker's task.
class UserCode {
 public:
  explicit UserCode(Worker& worker);
  ~UserCode();
  UserCode(const UserCode&) = delete;
  UserCode& operator=(const UserCode&) = delete;
};

/// Surrounds a wait for a fence to be submitted. If such code is waiting, and the fence cannot pass
/// until that code returns, the constructor throws.
class NestedWait {
 public:
  explicit NestedWait(const Fence& fence);
  ~NestedWait();
  NestedWait(const NestedWait&) = delete;
  NestedWait& operator=(const NestedWait&) = delete;

  /// Whether any task that must be submitted before this one, or it itself, passes the test. It
  /// needs Lock::waits.
  static bool any_ahead(const Worker& worker, uint64_t ticket,
                        const std::function<bool(const Task&)>& test);
};

/// Whether the task with this ticket cannot be submitted until a user signals an event.
bool is_held_by_event(const Worker& worker, uint64_t ticket);

}  // namespace mlx_like
