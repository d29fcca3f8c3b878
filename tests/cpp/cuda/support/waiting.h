#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <limits>
#include <thread>

#include "backend/cuda/sync/atomic_event.h"
#include "mlx_like/runtime/host/wait.h"

namespace mlx_like::cuda {

/// An event that releases all of its waiters when the scope ends, also if the test fails.
struct Gate : AtomicEvent {
  Gate() = default;
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { signal(std::numeric_limits<uint64_t>::max()); }
};

/// Releases a wait when the scope ends, or sooner if a broken test is stuck behind it.
class Watchdog {
 public:
  explicit Watchdog(const std::function<void()>& release)
      : thread_([release, ended = ended_.get_future()] {
          ended.wait_for(std::chrono::seconds(20));
          release();
        }) {}
  ~Watchdog() { ended_.set_value(); }

 private:
  std::promise<void> ended_;
  std::jthread thread_;
};

/// Waits for the condition. It gives up only so that a broken test fails instead of hanging.
inline bool eventually(const std::function<bool()>& condition) {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(20);
  poll_until([&] { return condition() || Clock::now() > deadline; });
  return condition();
}

inline bool eventually_reaches(const AtomicEvent& event, uint64_t value) {
  return eventually([&] { return event.is_signaled(value); });
}

}  // namespace mlx_like::cuda
