#pragma once

#include <cstdint>
#include <memory>

#include "mlx_like/runtime/memory/buffer.h"

namespace mlx_like {

/// A point within a task's work. The marker lasts until the task is done.
struct Moment {
  FenceRef task;
  std::weak_ptr<Marker> marker;

  /// Makes the queue's later work follow it.
  void precede(Queue& queue) const;
  void wait() const;
};

using Moments = SmallVector<Moment, 1>;

/// What spilling knows of a buffer on a GPU. Only a pager uses it, or else the buffer's writer.
struct SpillState {
  ~SpillState() { set_spilled(0); }

  /// The host buffer of which the value was uploaded, and that buffer's writer at the time.
  std::weak_ptr<Buffer> source;
  FenceRef source_writer;
  /// The value on the host. Nothing overwrites it.
  BufferRef backing;
  /// The end of the last copy to or from the backing.
  Moment moved;
  /// Each stream's last use of the memory since the pressure began.
  Moments uses;

  /// By the clock of victims.h: its last use, and the longest of the recent gaps between uses.
  uint64_t last_use = 0;
  uint64_t period = 0;
  /// It has changed since it had a backing, so spilling it is likely to cost a write each time.
  bool is_volatile = false;

  /// Forgets the copies of a value that is about to be overwritten.
  void forget_value();

  bool is_spilled() const { return spilled_bytes_ != 0; }
  void set_spilled(size_t bytes);

 private:
  size_t spilled_bytes_ = 0;
};

inline bool is_spilled(const Buffer& buffer) {
  return buffer.known_spill_state() != nullptr && buffer.known_spill_state()->is_spilled();
}

/// The size of all values that are spilled now.
size_t spilled_bytes();

}  // namespace mlx_like
