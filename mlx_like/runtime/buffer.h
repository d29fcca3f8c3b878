#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

#include "mlx_like/runtime/failure.h"
#include "mlx_like/runtime/fence.h"
#include "mlx_like/runtime/pool.h"

namespace mlx_like {

class Task;

/// Bytes in one place. It exists from the time its writer is queued, but has memory only from the
/// time that writer runs. Queued tasks keep it alive.
class Buffer {
 public:
  Buffer(Place place, size_t bytes) : place_(place), bytes_(bytes) {}
  /// Another framework's memory. The owner is dropped on the callback thread, after the last use.
  Buffer(Place place, Block block, std::shared_ptr<const void> owner)
      : place_(place), bytes_(block.size), block_(block), owner_(std::move(owner)), shared_(true) {}
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  Place place() const { return place_; }
  size_t bytes() const { return bytes_; }
  bool on_host() const { return place_.kind != Place::Kind::device; }

  // These two order a task that is being made. They need the scheduling lock.
  void read_by(Task& task);
  void written_by(Task& task);
  /// Keeps the memory from other streams until this fence is done. It needs that lock too.
  void note_use(const FenceRef& fence);

  /// The fence of the last writer; null if there was none.
  const FenceRef& ready() const { return ready_; }
  /// Whether this worker's next task may write over it: every queued reader comes before that.
  bool can_be_overwritten_by(const Worker& worker) const {
    return !kept_ && !is_shared() && all_passed(uses_, &worker);
  }
  /// Someone whom the fences do not cover may go on reading it.
  void set_kept() { kept_ = true; }

  /// Someone outside may read or write it at any time, so a copy of it is good for one use.
  bool is_shared() const { return shared_.load(std::memory_order_acquire); }
  bool is_borrowed() const { return owner_ != nullptr; }
  void set_shared() { shared_.store(true, std::memory_order_release); }

  // The writer sets these, and others may look once it has been submitted.
  void allocate(const Worker* first_user);
  std::byte* memory() const { return block_.memory; }
  void spoil(const FailureRef& failure) { failure_ = failure; }
  const FailureRef& failure() const;

  /// Blocks a user's thread until the writer is done, and throws the failure if there was one.
  void wait() const;

 private:
  const Place place_;
  const size_t bytes_;
  Pool* pool_ = nullptr;
  Block block_;
  std::shared_ptr<const void> owner_;
  std::atomic<bool> shared_ = false;
  bool kept_ = false;
  FenceRef ready_;
  Fences uses_;
  FailureRef failure_;
};

using BufferRef = std::shared_ptr<Buffer>;

}  // namespace mlx_like
