#pragma once

#include <cstddef>

namespace mlx_like {

// These describe the memory of the default device.

/// Bytes in use by arrays and by work in progress.
size_t get_active_memory();
/// The most that has been active since the start, or since `reset_peak_memory`.
size_t get_peak_memory();
void reset_peak_memory();
/// Bytes that the pool keeps for reuse.
size_t get_cache_memory();

// Each of these three returns the earlier limit. The first two start at the device's whole memory.

/// An allocation that would take the active memory past the limit throws OutOfMemory. The pool
/// frees what it keeps before the two together pass it.
size_t set_memory_limit(size_t limit);
/// The pool frees what it keeps beyond the limit, now and at each later allocation.
size_t set_cache_limit(size_t limit);
/// Starts at 0, and is only recorded: a GPU's memory is never paged out.
size_t set_wired_limit(size_t limit);

/// Returns to the system what every pool keeps and no stream still uses. Blocks of up to 128 KiB
/// are cut from larger slabs, and stay.
void clear_cache();

}  // namespace mlx_like
