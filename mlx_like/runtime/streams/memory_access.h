#pragma once

#include <memory>

namespace mlx_like {

class Pager;
class Queue;
class Task;

/// A task's right to the addresses of buffers on the GPUs, from its launch until it is submitted.
/// Spilling, which moves those buffers, implements it.
class MemoryAccess {
 public:
  static std::unique_ptr<MemoryAccess> make(Task& task);
  virtual ~MemoryAccess() = default;

  /// For a task on a GPU. One that is being captured gets no pager.
  virtual void begin(Queue& queue, bool capturing) = 0;
  virtual void end() = 0;

  /// Null without pressure.
  virtual Pager* pager() const = 0;
  /// After an allocation has failed: brings the pressure about, if spilling can help this task.
  /// Any buffer may have moved when it returns.
  virtual Pager* ask_for_pager() = 0;

  /// What must last until the task is done; it may be null. The pager ends here.
  virtual std::shared_ptr<const void> take_markers() = 0;
};

}  // namespace mlx_like
