#pragma once

#include <optional>
#include <span>

#include "mlx_like/graph/node.h"
#include "mlx_like/plan/key/destination.h"
#include "mlx_like/runtime/backlog.h"

namespace mlx_like::plan {

/// Queues all the work that the roots still need. They, and every other value on the way that
/// someone holds, get their contents and drop their inputs. It waits for nothing, and returns
/// what the caller must wait for. `is_awaited` says that the caller goes on to wait for the roots.
[[nodiscard]] Backlog schedule(std::span<Node* const> roots, Destination destination,
                               bool is_awaited = false);

/// The same, but if a large graph would have to be planned first, it does nothing.
[[nodiscard]] std::optional<Backlog> schedule_promptly(std::span<Node* const> roots,
                                                       Destination destination);

}  // namespace mlx_like::plan
