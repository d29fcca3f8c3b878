#include "mlx_like/runtime/memory/pinning.h"

#include <atomic>
#include <unordered_map>

#include "mlx_like/base/machine.h"
#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/host/fork.h"
#include "mlx_like/runtime/host/locks.h"
#include "mlx_like/runtime/memory/buffer.h"

namespace mlx_like {
namespace {

constexpr Place kPinned{Place::Kind::pinned};

std::atomic<size_t>& limit() {
  static std::atomic<size_t> bytes = Machine().total_memory() / 2;
  return bytes;
}

std::atomic<size_t> promised_bytes = 0;
std::atomic<size_t> locked_bytes = 0;

enum class Pages : uint8_t { copied_before, being_locked, locked };

/// The blocks of the host's pool that have crossed the bus. It needs Lock::pools.
std::unordered_map<const std::byte*, Pages>& known_blocks() {
  static auto* const blocks = new std::unordered_map<const std::byte*, Pages>;
  return *blocks;
}

Backend& gpu_backend() { return backend_of({Device::gpu, 0}); }

/// Takes a block's size from what the limit leaves, and says whether there was enough.
bool reserve(size_t size) {
  const Pool::Usage pool = Pool::of(kPinned).usage();
  const size_t pooled = std::max<size_t>(promised_bytes, pool.active + pool.cached);
  if (pooled + locked_bytes.fetch_add(size) + size <= limit()) return true;
  locked_bytes -= size;
  return false;
}

bool lock_pages(std::byte* memory, size_t size) {
  if (!reserve(size)) return false;
  if (gpu_backend().lock_pages(memory, size)) return true;
  locked_bytes -= size;
  return false;
}

}  // namespace

size_t pinned_memory() {
  size_t bytes = locked_bytes;
  for (const Pool* pool : Pool::all()) {
    if (pool->place() != kPinned) continue;
    const Pool::Usage usage = pool->usage();
    bytes += usage.active + usage.cached;
  }
  return bytes;
}

size_t pinned_limit() { return limit(); }
size_t exchange_pinned_limit(size_t bytes) { return limit().exchange(bytes); }

Place place_for_crossing(size_t bytes) {
  if (bytes <= kAlwaysPinnedBytes) return kPinned;
  const bool fits = promised_bytes + locked_bytes + Pool::size_class(bytes) <= limit();
  return fits && bytes <= kMaxPinnedBytes ? kPinned : Place{};
}

void promise_pinned(size_t bytes) {
  if (bytes > kAlwaysPinnedBytes) promised_bytes += Pool::size_class(bytes);
}

void withdraw_pinned(size_t bytes) {
  if (bytes > kAlwaysPinnedBytes) promised_bytes -= Pool::size_class(bytes);
}

bool prepare_for_copy(const Buffer& buffer, bool will_return) {
  if (buffer.place().kind != Place::Kind::host) return true;
  const size_t size = Pool::size_class(buffer.bytes());
  if (buffer.is_borrowed() || size < kMinLockedBytes) return false;
  {
    const auto lock = locked(Lock::pools);
    const auto [entry, is_new] = known_blocks().try_emplace(buffer.memory(), Pages::copied_before);
    if (entry->second != Pages::copied_before) return entry->second == Pages::locked;
    if (is_new && !will_return) return false;
    entry->second = Pages::being_locked;
  }
  const bool succeeded = lock_pages(buffer.memory(), size);
  const auto lock = locked(Lock::pools);
  known_blocks()[buffer.memory()] = succeeded ? Pages::locked : Pages::copied_before;
  return succeeded;
}

bool is_locked(const std::byte* memory) {
  const auto found = known_blocks().find(memory);
  return found != known_blocks().end() && found->second == Pages::locked;
}

void unlock_pages(const Block& block) {
  {
    const auto lock = locked(Lock::pools);
    const auto entry = known_blocks().extract(block.memory);
    if (entry.empty() || entry.mapped() != Pages::locked) return;
  }
  locked_bytes -= block.size;
  if (!Fork::lost_the_gpu()) gpu_backend().unlock_pages(block.memory, block.size);
}

}  // namespace mlx_like
