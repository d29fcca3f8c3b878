// A counter that orders the host and the GPUs in any direction.
#pragma once

#include <cstdint>
#include <memory>

#include "backend/cuda/driver/toolkit.h"
#include "mlx_like/runtime/stream.h"

namespace mlx_like::cuda {

class EventSlot;

/// A 64-bit value that starts at zero and only rises, which the host and every GPU can wait for and
/// signal, from any number of threads and streams. A wait may come before its signal. Copies share
/// the value, and the last may go while work that uses it is queued. A CUstream is a cudaStream_t.
///
/// It lives in managed memory that stays on the host; in pinned memory if a device lacks
/// concurrent managed access, or with MLX_LIKE_PINNED_EVENTS=1.
class AtomicEvent {
 public:
  /// Starts that device. Any other may use the event too, and starts when it first does.
  explicit AtomicEvent(int device = 0);

  /// Blocks the caller until the value is reached. It throws if interrupted, or at shut-down.
  void wait(uint64_t value) const;

  /// Holds the stream's later work on the host until the value is reached. This is always safe.
  void wait(uint64_t value, const Stream& stream) const;

  /// Parks the stream: a kernel on it spins until the value is reached.
  ///
  /// Until then, these block in every thread: freeing device or pinned memory, loading a module,
  /// the first launch of a kernel, a matrix product of a new shape, and about the 1,000th launch
  /// behind the wait. Eight parked streams stall all others. If the signal comes after any of
  /// these, it never comes.
  void wait(uint64_t value, CUstream stream) const;

  /// Raises the value now. It never calls the driver, so it can always release a parked stream.
  void signal(uint64_t value) const;
  /// Raises the value once the stream's earlier work is done and visible to the host.
  void signal(uint64_t value, const Stream& stream) const;
  void signal(uint64_t value, CUstream stream) const;

  /// Whether the value has been reached. It neither waits nor calls the driver.
  bool is_signaled(uint64_t value) const { return this->value() >= value; }
  /// The highest value that has been signalled so far.
  uint64_t value() const;

  /// The word that the host signals in, for a kernel that waits for the host by itself.
  uint64_t* host_word() const;
  /// The word that a device signals in. A stream that is the device's only signaller may store
  /// rising values there from its own kernels, and calls `keep_for` after the last of them.
  uint64_t* device_word(int device) const;
  /// Keeps the event's memory from reuse until the stream has passed its work so far.
  void keep_for(CUstream stream) const;

 private:
  std::shared_ptr<EventSlot> slot_;
};

}  // namespace mlx_like::cuda
