#pragma once

#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/host/wait.h"

namespace mlx_like {

class Stopwatch {
 public:
  /// Adds the nanoseconds since the start, or since the last lap, to a counter.
  void lap(Counter counter) {
    const Clock::time_point now = Clock::now();
    count(counter, std::chrono::nanoseconds(now - start_).count());
    start_ = now;
  }

 private:
  Clock::time_point start_ = Clock::now();
};

}  // namespace mlx_like
