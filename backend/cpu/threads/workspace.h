#pragma once

#include <cstddef>

namespace mlx_like::cpu {

/// This thread's scratch memory, aligned to a cache line. It is valid until the next call.
std::byte* workspace(size_t bytes);

}  // namespace mlx_like::cpu
