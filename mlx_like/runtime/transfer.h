#pragma once

#include <cstddef>

#include "mlx_like/runtime/buffer.h"

namespace mlx_like {

/// Pinning is slow, so a larger value on the host is pageable, and moves through staging blocks.
inline constexpr size_t kMaxPinnedBytes = size_t{64} << 20;

// Each queues a copy on an internal stream, and returns the buffer that it will fill. The copy
// enters that stream only once its source is submitted, so that a held producer delays no other
// transfer. They need the scheduling lock.

BufferRef upload(const BufferRef& source, Device gpu);
BufferRef download(const BufferRef& source, size_t offset, size_t bytes);

}  // namespace mlx_like
