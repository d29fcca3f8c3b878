#include "mlx_like/base/small_blocks.h"

#include <array>
#include <new>
#include <utility>

#include "mlx_like/base/prefetch.h"

namespace mlx_like {
namespace {

constexpr size_t kSizeStep = 32;
constexpr size_t kSizeCount = 12;
constexpr int kMaxBlocksOfOneSize = 1 << 14;

/// Linked through their first bytes.
struct FreeBlocks {
  void* head = nullptr;
  int room = 0;
  /// Room comes with each block that the thread has had to allocate, up to this many more. So a
  /// stream's thread does not hoard the blocks that it frees for others.
  int room_to_come = 0;

  void* pop() {
    ++room;
    return std::exchange(head, *static_cast<void**>(head));
  }
};

/// Trivially destructible, since arrays in static storage go after a thread's other objects.
thread_local std::array<FreeBlocks, kSizeCount> free_blocks;

/// A thread keeps blocks only while it has one of these.
struct Keeper {
  Keeper() {
    for (FreeBlocks& blocks : free_blocks) blocks.room_to_come = kMaxBlocksOfOneSize;
  }
  ~Keeper() {
    for (FreeBlocks& blocks : free_blocks) {
      while (blocks.head != nullptr) ::operator delete(blocks.pop());
      blocks.room = blocks.room_to_come = 0;
    }
  }
};

size_t size_class(size_t bytes) { return (bytes - 1) / kSizeStep; }

}  // namespace

void* take_block(size_t bytes) {
  const size_t size = size_class(bytes);
  if (size >= kSizeCount) return ::operator new(bytes);
  FreeBlocks& blocks = free_blocks[size];
  if (blocks.head != nullptr) {
    void* block = blocks.pop();
    // The blocks of a large graph have left the cache by the time that they are used again.
    if (blocks.head != nullptr) prefetch(blocks.head, bytes);
    return block;
  }
  static thread_local const Keeper keeper;
  if (blocks.room_to_come > 0) {
    --blocks.room_to_come;
    ++blocks.room;
  }
  return ::operator new((size + 1) * kSizeStep);
}

void give_block(void* block, size_t bytes) noexcept {
  const size_t size = size_class(bytes);
  if (size >= kSizeCount || free_blocks[size].room == 0) return ::operator delete(block);
  FreeBlocks& blocks = free_blocks[size];
  *static_cast<void**>(block) = std::exchange(blocks.head, block);
  --blocks.room;
}

}  // namespace mlx_like
