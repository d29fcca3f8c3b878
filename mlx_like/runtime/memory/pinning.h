// Host memory that a GPU can copy at full speed: the pinned pool, and blocks of the host's pool
// whose pages are locked where they lie. One limit covers both.
#pragma once

#include <cstddef>

#include "mlx_like/runtime/memory/pool.h"

namespace mlx_like {

/// Pinning is slow, so a larger value starts out pageable, and moves through staging blocks.
inline constexpr size_t kMaxPinnedBytes = size_t{64} << 20;
/// Values up to this size are pinned whatever the limit, since kernels use them in place.
inline constexpr size_t kAlwaysPinnedBytes = size_t{16} << 10;
/// From this size on, a block of the host's pool has its pages to itself.
inline constexpr size_t kMinLockedBytes = size_t{4} << 20;

size_t pinned_memory();
size_t pinned_limit();
size_t exchange_pinned_limit(size_t limit);

/// Where on the host to keep a value that crosses the bus.
Place place_for_crossing(size_t bytes);

// A pinned buffer counts from the time it is made, long before it has memory.
void promise_pinned(size_t bytes);
void withdraw_pinned(size_t bytes);

/// Whether a queue can copy a host buffer's memory as it is. Its pages are locked if the limit
/// allows and they have crossed the bus before, or if they `will_return`.
bool prepare_for_copy(const Buffer& buffer, bool will_return);

/// It needs Lock::pools.
bool is_locked(const std::byte* memory);
/// For every block of the host's pool, before it is freed.
void unlock_pages(const Block& block);

}  // namespace mlx_like
