#pragma once

#include "mlx_like/graph/node.h"

namespace mlx_like {

/// Whether the value is, or will be, a view of under half of another value's memory, all of which
/// it then keeps alive.
bool is_small_part(const NodeRef& node);

}  // namespace mlx_like
