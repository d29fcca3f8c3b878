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

/// Returns to the system what every pool keeps and no stream still uses. Blocks of up to 128 KiB
/// are cut from larger slabs, and stay.
void clear_cache();

}  // namespace mlx_like
