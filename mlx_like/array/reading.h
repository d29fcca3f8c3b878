// Waiting for values, and bringing them to the host.
#pragma once

#include "mlx_like/array/array.h"
#include "mlx_like/plan/run/schedule.h"

namespace mlx_like {

/// Blocks until a literal or a scheduled node is computed, and throws if it failed.
void await(const Node& node);
/// The part of that which throws the failure of an update that was rolled back, once.
void raise_unread_notice(const Node& node);

/// Schedules one array and awaits it.
void compute(const array& x, plan::Destination destination);

/// The elements of a computed node in row-major order. They last as long as the node.
const std::byte* elements_on_host(const Node& node);

}  // namespace mlx_like
