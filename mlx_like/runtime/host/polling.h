#pragma once

#include <algorithm>
#include <thread>

#include "mlx_like/runtime/host/wait.h"

namespace mlx_like {

/// One sleep of a wait that began at `start`: a small part of the time so far, and at most 1 ms.
inline void sleep_after(Clock::time_point start) {
  using namespace std::chrono_literals;
  std::this_thread::sleep_for(std::clamp<Clock::duration>((Clock::now() - start) / 512, 1us, 1ms));
}

}  // namespace mlx_like
