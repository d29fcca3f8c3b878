#pragma once

#include <cstdint>

namespace mlx_like {

class Fence;
class Worker;

/// The parked runs that the calling thread's queue may still be keeping (Sync::may_linger). Their
/// fences have been submitted, so the thread must flush them before it waits for anything newer.
class DeferredLaunches {
 public:
  /// Notes that the worker's task has lingered, and flushes a full batch.
  static void add(Worker& worker, uint64_t ticket);

  /// If that fails, the worker's device counts as dead.
  static void flush();
  static void flush_before_waiting_for(const Fence& fence);
};

}  // namespace mlx_like
