#pragma once

#include <memory>
#include <vector>

#include "mlx_like/runtime/memory/spill_state.h"
#include "mlx_like/runtime/memory/staging.h"

namespace mlx_like {

/// Moves values between a GPU and their backing for one task, on two copy queues of its own. It
/// only queues the copies. The task's thread runs ahead of its GPU, so each one starts as soon as
/// its memory is free, while earlier steps still run. The task's later work follows them all.
class SpillCopier {
 public:
  /// `markers` must last until the task is done.
  SpillCopier(Task& task, Queue& queue, std::vector<std::shared_ptr<Marker>>& markers)
      : task_(task), queue_(queue), markers_(markers), staging_(task, Staging::kManyBytes) {}

  /// The end of the task's work so far.
  Moment mark() { return mark(queue_); }

  /// Makes the host buffer that a value was uploaded from its backing, if that is still the same.
  static bool adopt_source(Buffer& buffer);
  /// Gives the value a backing, unless it has one.
  void save(Buffer& buffer);
  /// Fills the buffer's new memory from its backing, after that memory's earlier uses.
  void restore(Buffer& buffer, const Moments& earlier_uses);

  /// Waits for the copies of all movers.
  static void wait_for_all();

 private:
  enum Direction : uint8_t { kIn, kOut };

  template <class Copy>
  void move(Buffer& buffer, Buffer& backing, Direction direction, const Copy& copy);
  Moment mark(Queue& queue);

  Task& task_;
  Queue& queue_;
  std::vector<std::shared_ptr<Marker>>& markers_;
  Staging staging_;
};

}  // namespace mlx_like
