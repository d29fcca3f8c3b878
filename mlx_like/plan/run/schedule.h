#pragma once

#include <functional>
#include <span>

#include "mlx_like/graph/node.h"
#include "mlx_like/plan/key/destination.h"
#include "mlx_like/runtime/backlog.h"

namespace mlx_like::plan {

/// Queues all the work that the roots still need. They, and every other value on the way that
/// someone holds, get their contents and drop their inputs. It waits for nothing, and returns
/// what the caller must wait for. `is_awaited` says that the caller goes on to wait for the roots.
///
/// It calls `before_long_work`, perhaps under the scheduling lock and more than once, if the graph
/// is very large or a large one must be planned.
[[nodiscard]] Backlog schedule(std::span<Node* const> roots, Destination destination,
                               bool is_awaited = false,
                               const std::function<void()>& before_long_work = {});

}  // namespace mlx_like::plan
