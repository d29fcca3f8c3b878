#pragma once

#include <span>

#include "mlx_like/runtime/memory/buffer.h"
#include "mlx_like/runtime/step_accesses.h"
#include "mlx_like/runtime/streams/task.h"

namespace mlx_like {

struct BufferUse {
  Buffer* buffer;
  Use use;
};

using BufferUses = SmallVector<BufferUse, 8>;

/// Gives a buffer that will be written its memory, unless it has some. Throws OutOfMemory.
void allocate_for(BufferUse output, const Worker* first_user);

/// Finds the memory for a running task's buffers: in the pools, or under pressure from its pager.
class TaskMemory {
 public:
  TaskMemory(Task& task, const Task::Run& run) : task_(task), run_(run) {}

  /// A buffer on the task's device, which goes back to the pool behind the task's fence.
  static BufferRef make_temporary(Task& task, size_t bytes);

  /// Says whether the buffer can be used, with nothing spilled or brought back for it.
  bool try_to_give(BufferUse operand) const;
  /// Makes the buffers usable together, spilling others if it must. Throws OutOfMemory.
  void give(std::span<const BufferUse> operands) const;

  // These matter only under pressure. See Pager.
  bool has_pager() const;
  void ask_for_pager() const;
  void expect(std::span<const BufferUse> operands) const;
  void note_launched(std::span<const BufferUse> operands) const;
  void discard(Buffer& buffer) const;

 private:
  void give_from_pool(BufferUse operand) const;

  Task& task_;
  const Task::Run& run_;
};

}  // namespace mlx_like
