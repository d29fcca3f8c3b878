// Host memory that is locked where it lies. Only copies reach it.
#pragma once

#include <cstddef>
#include <memory>

namespace mlx_like::simulated {

/// Locking memory twice is a misuse: it shows that the memory was freed while it was locked.
bool lock_pages(void* memory, size_t bytes);
/// It is a misuse unless exactly this range was locked, and no copy of it is queued.
void unlock_pages(void* memory, size_t bytes);

/// What a copy holds until it is done. Null unless the bytes lie within one locked range.
std::shared_ptr<const void> use_locked_pages(const void* memory, size_t bytes);

}  // namespace mlx_like::simulated
