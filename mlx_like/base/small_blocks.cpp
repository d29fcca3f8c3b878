#include "mlx_like/base/small_blocks.h"

#include <array>
#include <atomic>
#include <cstdint>
#include <new>
#include <utility>

#include "mlx_like/base/prefetch.h"

namespace mlx_like {
namespace {

constexpr size_t kSizeStep = 32;
constexpr size_t kSizeCount = 12;
constexpr size_t kLargeBlockBytes = 256;
constexpr int kMaxBlocksOfOneSize = 1 << 14;
/// Only a thread that has so many blocks in use, as one that builds graphs does, takes all the
/// shared ones at once.
constexpr int kBlocksOfBuilder = 64;

constexpr size_t kSlabBytes = size_t{8} << 10;
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kSlabCount = 0;
#else
constexpr size_t kSlabCount = 4096;
#endif

/// Blocks that lie side by side take fewer cache lines and pages than malloc's. A slab has memory
/// from its first use, and keeps it and its size of block. When all are in use, malloc serves.
struct alignas(kSlabBytes / 2) Slab {
  std::byte bytes[kSlabBytes];
};
std::array<Slab, kSlabCount> slabs;
std::atomic<size_t> used_slabs = 0;

/// Free blocks are linked through their first bytes.
void*& next_of(void* block) { return *static_cast<void**>(block); }

/// The slabs' free blocks that no thread keeps. A list grows by one block and is taken whole, so it
/// needs no lock.
struct alignas(64) SharedBlocks {
  std::atomic<void*> head = nullptr;
};
std::array<SharedBlocks, kSizeCount> shared_blocks;

void share_or_delete(void* block, size_t size) {
  const auto first = reinterpret_cast<uintptr_t>(slabs.data());
  if (reinterpret_cast<uintptr_t>(block) - first >= kSlabCount * kSlabBytes) {
    return ::operator delete(block);
  }
  std::atomic<void*>& head = shared_blocks[size].head;
  void* next = head.load(std::memory_order_relaxed);
  do {
    next_of(block) = next;
  } while (!head.compare_exchange_weak(next, block, std::memory_order_release));
}

/// One shared block, or null. The list is taken whole, and the rest of it put back.
void* take_one_shared(size_t size) {
  std::atomic<void*>& head = shared_blocks[size].head;
  void* block = head.exchange(nullptr, std::memory_order_acquire);
  if (block == nullptr) return nullptr;
  void* rest = std::exchange(next_of(block), nullptr);
  while (rest != nullptr) {
    void* newer = nullptr;
    if (head.compare_exchange_strong(newer, rest, std::memory_order_release)) break;
    newer = head.exchange(nullptr, std::memory_order_acquire);
    while (newer != nullptr) {
      void* moved = std::exchange(newer, next_of(newer));
      next_of(moved) = std::exchange(rest, moved);
    }
  }
  return block;
}

/// The blocks of a new slab, or null.
void* cut_slab(size_t block_bytes) {
  if (used_slabs.load(std::memory_order_relaxed) >= kSlabCount) return nullptr;
  const size_t number = used_slabs.fetch_add(1, std::memory_order_relaxed);
  if (number >= kSlabCount) return nullptr;
  void* head = nullptr;
  for (size_t i = kSlabBytes / block_bytes; i-- > 0;) {
    void* block = slabs[number].bytes + i * block_bytes;
    next_of(block) = std::exchange(head, block);
  }
  return head;
}

struct OwnBlocks {
  void* head = nullptr;
  /// How many more it has taken than given back, and so how many it keeps when they come back. A
  /// stream's thread thus passes on those that it frees for others.
  int room = 0;
  int max_room = 0;

  void* pop() { return std::exchange(head, next_of(head)); }
};

/// Trivially destructible, since arrays in static storage go after a thread's other objects.
thread_local std::array<OwnBlocks, kSizeCount> own_blocks;

/// A thread keeps blocks only while it has one of these.
struct Keeper {
  Keeper() {
    for (OwnBlocks& blocks : own_blocks) blocks.max_room = kMaxBlocksOfOneSize;
  }
  ~Keeper() {
    for (size_t size = 0; size < kSizeCount; ++size) {
      OwnBlocks& blocks = own_blocks[size];
      while (blocks.head != nullptr) share_or_delete(blocks.pop(), size);
      blocks.room = blocks.max_room = 0;
    }
  }
};

size_t size_class(size_t bytes) { return (bytes - 1) / kSizeStep; }

/// One block, for a thread that has none of this size. It may keep more.
[[gnu::noinline]] void* refill(OwnBlocks& blocks, size_t size) {
  static thread_local const Keeper keeper;
  const size_t block_bytes = (size + 1) * kSizeStep;
  if (blocks.max_room > 0) {
    blocks.head = blocks.room < kBlocksOfBuilder
                      ? take_one_shared(size)
                      : shared_blocks[size].head.exchange(nullptr, std::memory_order_acquire);
    if (blocks.head == nullptr) blocks.head = cut_slab(block_bytes);
  }
  return blocks.head != nullptr ? blocks.pop() : ::operator new(block_bytes);
}

}  // namespace

void* take_block(size_t bytes) {
  const size_t size = size_class(bytes);
  if (size >= kSizeCount) return ::operator new(bytes);
  OwnBlocks& blocks = own_blocks[size];
  void* block = blocks.head != nullptr ? blocks.pop() : refill(blocks, size);
  if (blocks.room < blocks.max_room) ++blocks.room;
  if (blocks.head == nullptr) return block;
  // The blocks of a large graph have left the cache by the time that they are used again.
  bytes < kLargeBlockBytes ? prefetch(blocks.head, 1) : prefetch(blocks.head, kLargeBlockBytes);
  return block;
}

void give_block(void* block, size_t bytes) noexcept {
  const size_t size = size_class(bytes);
  if (size >= kSizeCount) return ::operator delete(block);
  OwnBlocks& blocks = own_blocks[size];
  if (blocks.room == 0) return share_or_delete(block, size);
  next_of(block) = std::exchange(blocks.head, block);
  --blocks.room;
}

}  // namespace mlx_like
