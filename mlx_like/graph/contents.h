#pragma once

#include <memory>
#include <optional>

#include "mlx_like/base/shape.h"
#include "mlx_like/runtime/tasks/index_status.h"
#include "mlx_like/runtime/tasks/storage.h"

namespace mlx_like {

/// Where the elements of a scheduled node are, or will be.
struct Contents {
  static void* operator new(size_t bytes) { return take_block(bytes); }
  static void operator delete(void* block) { give_block(block, sizeof(Contents)); }

  StorageRef storage;
  /// In elements.
  int64_t offset = 0;
  Strides strides;
  /// On the indices that it depends on; null if they were known to be good when it was queued.
  IndexStatusRef index_status;
  /// On the updates that it depends on. One that was rolled back spoils nothing, so its failure is
  /// raised only if nobody has read it yet.
  IndexStatusRef notice;
  /// If the plan that made it wants to know: the GPU that has read it since.
  std::shared_ptr<std::optional<Device>> gpu_reader;

  /// The elements on the host in row-major order, once a user has asked for them, and the buffer
  /// that they lie in. These two need the scheduling lock; the rest never changes.
  const std::byte* host_elements = nullptr;
  BufferRef host_buffer;
};

}  // namespace mlx_like
