#pragma once

#include <atomic>
#include <memory>

#include "mlx_like/base/device.h"
#include "mlx_like/runtime/memory/buffer.h"

namespace mlx_like {

/// Kernels read and write a pinned buffer where it lies, across the bus, if it has at most this
/// many bytes and they visit at most this many points.
inline constexpr int64_t kMaxBytesAcrossBus = 16 << 10;
inline constexpr int64_t kMaxPointsAcrossBus = 64 << 10;

/// Another value's buffer, which becomes the home of one that has failed (rollback.h). It is set
/// once, under the scheduling lock.
struct StandIn {
  BufferRef buffer;
  std::atomic<bool> is_set = false;
};

/// A value's bytes: the buffer in which they were made, and cached copies of it in other places.
///
/// Arrays and their views refer to a storage, and queued tasks only to its buffers. So its
/// reference count is the number of the value's holders. All but `home` need the scheduling lock.
class Storage {
 public:
  explicit Storage(BufferRef home) : home_(std::move(home)) {}

  const BufferRef& home() const {
    return stand_in_ && stand_in_->is_set.load(std::memory_order_acquire) ? stand_in_->buffer
                                                                          : home_;
  }
  /// Null unless a rollback has asked for one, which it does before anyone else sees the storage.
  const std::shared_ptr<StandIn>& stand_in() const { return stand_in_; }
  void allow_stand_in() { stand_in_ = std::make_shared<StandIn>(); }
  void drop_copies() { copies_.clear(); }

  /// The buffer in the device's own memory, or null.
  const BufferRef* find(Device device);

  /// The same, and if there is none it queues the transfer that makes one.
  const BufferRef& on(Device device);

  /// The same, but for a kernel that visits few points, which may be spared the transfer.
  const BufferRef& within_reach_of(Device device);

  /// Queues a transfer to a device that is not the home's, and does not keep the result.
  BufferRef fresh_copy(Device device);

  /// Keeps its present buffers from being spilled, or lets them go.
  void set_stays(bool stays);

  /// True once: for the first reader on another stream than the writer's (handoffs.h).
  bool take_first_handoff(const Worker& reader);
  /// Starts to bring in what a task will touch when it takes one of the buffers.
  void prefetch() const;

 private:
  const BufferRef home_;
  SmallVector<BufferRef, 1> copies_;
  int reads_across_bus_ = 0;
  bool is_handed_off_ = false;
  std::shared_ptr<StandIn> stand_in_;
};

using StorageRef = std::shared_ptr<Storage>;

}  // namespace mlx_like
