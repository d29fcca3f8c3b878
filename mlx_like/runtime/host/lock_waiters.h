#pragma once

#include <atomic>

namespace mlx_like {

/// How many threads are waiting for Lock::scheduling. A long holder looks now and then.
inline std::atomic<int> scheduling_waiters = 0;

}  // namespace mlx_like
