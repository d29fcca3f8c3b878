#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>

#include "mlx_like/runtime/memory/buffer.h"

namespace mlx_like {

/// Tells which value on a GPU is needed last: by the queued work, and beyond that by each value's
/// own rhythm. Its clock counts the bytes that steps have touched under pressure.
class EvictionPolicy {
 public:
  explicit EvictionPolicy(const Task& task) : task_(task) {}

  /// Adds the next of the task's own steps.
  void expect(std::span<Buffer* const> buffers);
  /// Advances the clock over a step that has been launched.
  static void pass(std::span<Buffer* const> buffers);

  /// The value to spill for a block of this size, which is not one of `busy`; null if there is
  /// none.
  BufferRef choose(Pool& pool, size_t size, std::span<Buffer* const> busy);

 private:
  void read_queues();
  uint64_t distance_of(const Buffer& buffer, uint64_t window) const;

  const Task& task_;
  std::unordered_map<const Buffer*, SmallVector<uint64_t, 2>> uses_;
  /// The end of what is known, or zero before the first step is added.
  uint64_t horizon_ = 0;
  bool has_read_queues_ = false;
};

}  // namespace mlx_like
