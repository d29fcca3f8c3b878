#pragma once

#include <cstddef>

#include "mlx_like/runtime/memory/buffer.h"

namespace mlx_like {

// Each queues a copy on an internal stream, and returns the buffer that it will fill. The copy
// enters that stream only once its source is submitted, so that a held producer delays no other
// transfer. They need the scheduling lock.

/// The source is on the host, or on another GPU of a backend that copies between them.
BufferRef upload(const BufferRef& source, Device gpu);
BufferRef download(const BufferRef& source, size_t offset, size_t bytes);

}  // namespace mlx_like
