#pragma once

#include <memory>
#include <vector>

#include "mlx_like/runtime/memory/buffer.h"

namespace mlx_like {

/// What the copies of an Event share.
///
/// The host and a GPU cannot both raise one word, so each signaller has a counter of its own: the
/// host has this one, and a stream has its queue's, which stands for a value here from some ticket
/// on. The event's value is their maximum. Streams' values are relayed to the host's counter, which
/// wakes the waiters, and from there to a pinned word on which other frameworks' streams wait.
class EventState : public std::enable_shared_from_this<EventState> {
 public:
  uint64_t value();
  /// The host's counter, which may be a moment behind. It takes no lock.
  uint64_t relayed_value() const { return counter_.value(); }

  void raise(uint64_t value);
  void raise_after(const FenceRef& fence, uint64_t value);

  /// False if the deadline came first. Throws if the value's signaller died.
  bool wait(uint64_t value, Clock::time_point deadline = Clock::time_point::max());

  /// Notes that the last Event has gone, so that only the signals given so far can come.
  void drop() { is_dropped_ = true; }
  bool can_reach(uint64_t value);

  /// The pinned word, for a task that makes its queue wait on it.
  const uint64_t* word_for(const FenceRef& waiter);

  /// At exit: raises every word that a queue may be waiting on as far as it goes.
  static void release_parked_streams();

 private:
  struct Signal {
    FenceRef fence;
    uint64_t value;
  };

  void settle(const Fence* fence);
  void publish(uint64_t value);

  HostCounter counter_;
  std::atomic<bool> is_dropped_ = false;
  // The rest needs Lock::events.
  std::vector<Signal> pending_;
  /// Values above `sound_through_` were reached only because this ended their signaller.
  FailureRef failure_;
  uint64_t sound_through_ = 0;
  BufferRef word_;
};

}  // namespace mlx_like
