// Events, on any stream of any device.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>

#include "mlx_like/runtime/stream.h"

namespace mlx_like {

class EventState;

/// A value that starts at zero and only rises, for ordering streams by hand. Copies share it.
class Event {
 public:
  /// A new value, at zero.
  Event();

  /// Holds the work that the stream is given from now on until the value is reached. It returns
  /// at once, and may come before any signal. On a stream that another framework submits to, the
  /// GPU itself waits, so that framework's work is held too.
  void wait(uint64_t value = 1, StreamOrDevice s = {}) const;

  /// Raises the value now.
  void signal(uint64_t value = 1) const;
  /// Raises the value once the stream's earlier work is done.
  void signal(uint64_t value, StreamOrDevice s) const;

  /// Blocks the caller until the value is reached. Throws if a GPU that was to signal it has died.
  void synchronize(uint64_t value = 1) const;
  /// The same, but false if the time runs out first.
  [[nodiscard]] bool synchronize(uint64_t value, std::chrono::duration<double> timeout) const;

  /// Whether the value has been reached. It does not wait.
  bool is_signaled(uint64_t value = 1) const;
  /// The highest value that has been signalled so far.
  uint64_t value() const;

 private:
  std::shared_ptr<EventState> state_;
};

}  // namespace mlx_like
