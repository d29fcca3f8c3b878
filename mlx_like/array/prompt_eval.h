#pragma once

#include <functional>
#include <vector>

#include "mlx_like/array/array.h"
#include "mlx_like/runtime/backlog.h"

namespace mlx_like {

/// `queue_work` for a caller that has a lock to release before long work. The function may be
/// called more than once, and under the runtime's own locks, so it must not wait for other
/// evaluations.
[[nodiscard]] Backlog queue_work_promptly(const std::vector<array>& outputs,
                                          const std::function<void()>& before_long_work);

}  // namespace mlx_like
