#pragma once

#include <cstdint>
#include <span>

#include "mlx_like/graph/node.h"
#include "mlx_like/runtime/backlog.h"

namespace mlx_like::plan {

/// Where the roots will be read. A small one for the host is written there directly.
enum class Destination : uint8_t { anywhere, host };

/// Queues all the work that the roots still need. They, and every other value on the way that
/// someone holds, get their contents and drop their inputs. It waits for nothing, and returns
/// what the caller must wait for.
[[nodiscard]] Backlog schedule(std::span<Node* const> roots, Destination destination);

}  // namespace mlx_like::plan
