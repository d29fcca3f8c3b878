// The GPUs are *under pressure* from the time an allocation fails until no value is spilled.
// Without pressure no buffer moves, and tasks run side by side. Under it they take turns, each with
// a pager, while their work on the devices still overlaps.
#pragma once

#include <memory>
#include <vector>

#include "mlx_like/runtime/backend.h"

namespace mlx_like {

class Buffer;
class Pager;
class Task;

bool is_spilling_allowed();
bool exchange_spilling_allowed(bool allowed);

/// The lowest memory limit of any GPU, as it was when `note_memory_limits` was last called.
size_t tightest_gpu_limit();
void note_memory_limits();

/// A task's right to the addresses of buffers on the GPUs, from its launch until it is submitted.
class MemoryAccess {
 public:
  explicit MemoryAccess(Task& task);
  ~MemoryAccess();
  MemoryAccess(const MemoryAccess&) = delete;
  MemoryAccess& operator=(const MemoryAccess&) = delete;

  /// For a task on a GPU. One that is being captured gets no pager.
  void begin(Queue& queue, bool capturing);
  void end();

  /// Null without pressure.
  Pager* pager() const { return pager_.get(); }
  /// After an allocation has failed: brings the pressure about, if spilling can help this task.
  /// Any buffer may have moved when it returns.
  Pager* ask_for_pager();

  /// What must last until the task is done; it may be null. The pager ends here.
  std::shared_ptr<const void> take_markers();

 private:
  enum class Hold : uint8_t { none, shared, exclusive };

  void hold_exclusively();
  void make_pager();

  Task& task_;
  Queue* queue_ = nullptr;
  bool capturing_ = false;
  Hold hold_ = Hold::none;
  std::shared_ptr<std::vector<std::shared_ptr<Marker>>> markers_;
  std::unique_ptr<Pager> pager_;
};

/// Returns once a buffer that is no longer movable has its value in its memory, but for its
/// writer's own work. That writer has been submitted.
void bring_back(const std::shared_ptr<Buffer>& buffer);

}  // namespace mlx_like
