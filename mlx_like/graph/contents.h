#pragma once

#include "mlx_like/base/shape.h"
#include "mlx_like/runtime/index_check.h"
#include "mlx_like/runtime/storage.h"

namespace mlx_like {

/// Where the elements of a scheduled node are, or will be.
struct Contents {
  StorageRef storage;
  /// In elements.
  int64_t offset = 0;
  Strides strides;
  /// The checks of this value and its ancestors that were not known to be clean when it was queued.
  SmallVector<IndexCheckRef, 1> checks;

  /// The elements on the host in row-major order, once a user has asked for them, and the buffer
  /// that they lie in. These two need the scheduling lock; the rest never changes.
  const std::byte* host_elements = nullptr;
  BufferRef host_buffer;
};

}  // namespace mlx_like
