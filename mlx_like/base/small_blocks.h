// The memory of nodes and of their longer lists. A graph is made and dropped by the thousand, which
// is more than malloc's own cache for a thread holds.
#pragma once

#include <cstddef>

namespace mlx_like {

/// Uninitialised memory, from the calling thread's own cache if it has some.
void* take_block(size_t bytes);

/// Any thread may give it back, with the size that it was taken for.
void give_block(void* block, size_t bytes) noexcept;

/// The same for `std::allocate_shared`.
template <class T>
struct BlockAllocator {
  /// As for every allocator.
  using value_type = T;
  BlockAllocator() = default;
  template <class Other>
  explicit BlockAllocator(const BlockAllocator<Other>& /*other*/) {}
  T* allocate(size_t count) { return static_cast<T*>(take_block(count * sizeof(T))); }
  void deallocate(T* block, size_t count) noexcept { give_block(block, count * sizeof(T)); }
  bool operator==(const BlockAllocator&) const = default;
};

}  // namespace mlx_like
