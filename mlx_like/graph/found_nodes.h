#pragma once

#include <cstdint>

namespace mlx_like {

/// Under the scheduling lock, it counts each time that a thread keeps a reference to a node which
/// it has found by other means than a handle. A walk that was set aside meanwhile may take that
/// node for one that nobody holds.
inline uint64_t found_nodes_kept = 0;

}  // namespace mlx_like
