#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <limits>

#include "backend/cuda/sync/atomic_event.h"
#include "mlx_like/runtime/wait.h"

namespace mlx_like::cuda {

/// An event that releases all of its waiters when the scope ends, also if the test fails.
struct Gate : AtomicEvent {
  Gate() = default;
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { signal(std::numeric_limits<uint64_t>::max()); }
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
