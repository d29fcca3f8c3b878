#include "mlx_like/base/small_blocks.h"

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <new>
#include <utility>

#include "mlx_like/base/prefetch.h"

namespace mlx_like {
namespace {

constexpr size_t kSizeStep = 32;
constexpr size_t kSizeCount = 12;
constexpr size_t kLargeBlockBytes = 256;
/// A thread keeps so many in the order of their last use, which serves a small graph best.
constexpr int kMaxBlocksOfOneSize = 256;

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

constexpr size_t kWordBits = 64;
template <size_t kCount>
using Bits = std::array<std::atomic<uint64_t>, kCount / kWordBits>;

template <size_t kWords>
uint64_t set_bit(std::array<std::atomic<uint64_t>, kWords>& bits, size_t place) {
  return bits[place / kWordBits].fetch_or(uint64_t{1} << place % kWordBits);
}

// The slabs' free blocks that no thread keeps. They go out again in the order of their addresses.
// So the nodes of a large graph lie as they were built, however the last one was destroyed, and
// passes over it find them in the cache.

/// For each slab, the places where such a block starts, in steps of kSizeStep.
std::array<Bits<kSlabBytes / kSizeStep>, kSlabCount> shared_blocks;
/// For each size, the slabs that may have some.
std::array<Bits<kSlabCount>, kSizeCount> stocked_slabs;

void share_or_delete(void* block, size_t size) {
  const size_t offset =
      reinterpret_cast<uintptr_t>(block) - reinterpret_cast<uintptr_t>(slabs.data());
  if (offset >= kSlabCount * kSlabBytes) return ::operator delete(block);
  const size_t slab = offset / kSlabBytes;
  if (set_bit(shared_blocks[slab], offset % kSlabBytes / kSizeStep) == 0)
    set_bit(stocked_slabs[size], slab);
}

/// As a list, which may be empty.
void* take_shared_of(size_t slab) {
  void* head = nullptr;
  void** end = &head;
  std::byte* first = slabs[slab].bytes;
  for (std::atomic<uint64_t>& word : shared_blocks[slab]) {
    for (uint64_t bits = word.load() != 0 ? word.exchange(0) : 0; bits != 0; bits &= bits - 1) {
      *end = first + std::countr_zero(bits) * kSizeStep;
      end = &next_of(*end);
    }
    first += kWordBits * kSizeStep;
  }
  *end = nullptr;
  return head;
}

/// Those of the first slab that has any, or null.
void* take_shared(size_t size) {
  for (size_t number = 0; number * kWordBits < kSlabCount; ++number) {
    std::atomic<uint64_t>& word = stocked_slabs[size][number];
    while (const uint64_t bits = word.load()) {
      const int place = std::countr_zero(bits);
      word.fetch_and(~(uint64_t{1} << place));
      if (void* head = take_shared_of(number * kWordBits + place)) return head;
    }
  }
  return nullptr;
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
    blocks.head = take_shared(size);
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
