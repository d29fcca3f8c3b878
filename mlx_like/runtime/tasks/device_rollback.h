// Rolling an update back with no wait on the host.
#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "mlx_like/runtime/backlog.h"
#include "mlx_like/runtime/tasks/segment.h"

namespace mlx_like {

/// Kernels that put some earlier values back if a status word tells of a bad index. They serve a
/// stream that another framework shares, where the caller waits for each launch, and may be the one
/// who must later release the device. They cost a pass over the values, so a RollbackTask
/// (rollback.h) does the job wherever a thread can wait.
///
/// A capture leaves them out: nothing clears the words between replays, so one bad index would undo
/// every later step. Queueing them needs the scheduling lock.
class DeviceRollback : public std::enable_shared_from_this<DeviceRollback> {
 public:
  struct Value {
    BufferRef target;
    /// Within the device's reach, in row-major order from that byte on.
    BufferRef earlier;
    int64_t earlier_offset;
  };

  DeviceRollback(Worker& worker, size_t value_count);

  /// Whether its kernels are loaded, which they cannot be while a stream is parked.
  bool has_run() const { return has_run_; }

  /// A flag on the device that says whether any of these pinned words has failed.
  BufferRef queue_flag(std::span<const BufferRef> words, Backlog& backlog);
  void queue_copies(const BufferRef& flag, std::span<const Value> values, Backlog& backlog);

 private:
  class UncapturedTask;

  void queue(const Segment& segment, std::vector<int64_t> params,
             std::span<const BufferRef> buffers, Backlog& backlog);

  Segment clear_flag_, add_word_, copies_;
  std::atomic<bool> has_run_ = false;
};

}  // namespace mlx_like
