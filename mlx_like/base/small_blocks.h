// The memory of nodes and of their longer lists. A graph is made and dropped by the thousand, which
// is more than malloc's own cache for a thread holds.
#pragma once

#include <cstddef>

namespace mlx_like {

/// Uninitialised memory, from the calling thread's own cache if it has some.
void* take_block(size_t bytes);

/// Any thread may give it back, with the size that it was taken for.
void give_block(void* block, size_t bytes) noexcept;

}  // namespace mlx_like
