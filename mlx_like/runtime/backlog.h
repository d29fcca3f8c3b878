// Back-pressure: what `queue_work` leaves for its caller to wait for.
#pragma once

#include <cstdint>
#include <memory>

#include "mlx_like/base/small_vector.h"

namespace mlx_like {

class Fence;
class Worker;

/// Back-pressure starts when a stream has this many tasks queued before an evaluation's own. A task
/// is up to 512 kernels, and ends at each edge to another stream.
inline constexpr uint64_t kMaxBacklog = 4096;

/// What a caller must wait for after it has queued work. Mostly that is nothing.
class Backlog {
 public:
  Backlog() = default;
  Backlog(Backlog&&) = default;
  Backlog& operator=(Backlog&&) = default;

  /// Whether there is nothing to wait for.
  bool empty() const { return shared_.empty() && crowded_.empty(); }

  /// Hands the work of shared streams to the driver, and then lets crowded streams catch up. It
  /// does not wait for one that is held by an event, or that has not moved for a second.
  void wait();

  /// Leaves only the first of those waits, for a caller that throttles itself.
  void waive_back_pressure() { crowded_.clear(); }

  /// Notes a task that was just pushed.
  void add(const std::shared_ptr<Fence>& fence);

 private:
  struct Crowded {
    std::shared_ptr<Worker> worker;
    uint64_t ticket;
  };

  SmallVector<std::shared_ptr<Fence>, 1> shared_;
  SmallVector<Crowded, 1> crowded_;
  SmallVector<const Worker*> seen_;
};

}  // namespace mlx_like
