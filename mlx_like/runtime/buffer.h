#pragma once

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
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  Place place() const { return place_; }
  size_t bytes() const { return bytes_; }
  bool on_host() const { return place_.kind != Place::Kind::device; }

  // These two order a task that is being made. They need the scheduling mutex.
  void read_by(Task& task);
  void written_by(Task& task);

  /// The fence of the last writer; null if there was none.
  const FenceRef& ready() const { return ready_; }
  /// Whether every queued reader comes before what this worker is given next.
  bool reads_precede(const Worker& worker) const { return all_passed(uses_, &worker); }

  // The writer sets these, and others may look once it has been submitted.
  void allocate(const Worker* first_user);
  std::byte* memory() const { return block_.memory; }
  void spoil(const FailureRef& failure) { failure_ = failure; }
  const FailureRef& failure() const { return failure_; }

  /// Blocks a user's thread until the writer is done, and throws the failure if there was one.
  void wait() const;

 private:
  const Place place_;
  const size_t bytes_;
  Pool* pool_ = nullptr;
  Block block_;
  FenceRef ready_;
  Fences uses_;
  FailureRef failure_;
};

using BufferRef = std::shared_ptr<Buffer>;

}  // namespace mlx_like
