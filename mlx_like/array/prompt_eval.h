#pragma once

#include <optional>
#include <vector>

#include "mlx_like/array/array.h"
#include "mlx_like/runtime/backlog.h"

namespace mlx_like {

/// `queue_work`, unless a large graph must be planned first: then it queues nothing. For a caller
/// that has a lock to release before long work.
[[nodiscard]] std::optional<Backlog> queue_work_promptly(const std::vector<array>& outputs);

}  // namespace mlx_like
