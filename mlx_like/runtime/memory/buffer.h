#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

#include "mlx_like/runtime/host/failure.h"
#include "mlx_like/runtime/memory/pool.h"
#include "mlx_like/runtime/streams/fence.h"

namespace mlx_like {

class Task;
struct SpillState;

/// Bytes in one place. It exists from the time its writer is queued, but has memory only from the
/// time that writer runs. Queued tasks keep it alive.
///
/// On a GPU its value may be spilled to the host, and come back at another address. So only a task
/// in its turn may use that memory, unless the buffer is shared (pager.h).
class Buffer : public std::enable_shared_from_this<Buffer> {
 public:
  Buffer(Place place, size_t bytes);
  /// Another framework's memory. The owner is dropped on the callback thread, after the last use.
  Buffer(Place place, Block block, std::shared_ptr<const void> owner);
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

  /// Whether its value may be spilled. Changing that needs the scheduling lock.
  bool is_movable() const { return !stays_ && !is_shared(); }
  void set_stays(bool stays) { stays_ = stays; }
  /// What spilling knows of it, which may be nothing yet.
  SpillState* known_spill_state() const { return spill_state_.get(); }
  SpillState& spill_state();
  // These two move a block of its pool in and out, with no regard for the value.
  void attach(const Block& block);
  Block detach();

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
  std::atomic<bool> stays_ = false;
  bool kept_ = false;
  FenceRef ready_;
  Fences uses_;
  FailureRef failure_;
  std::unique_ptr<SpillState> spill_state_;
};

using BufferRef = std::shared_ptr<Buffer>;

}  // namespace mlx_like
