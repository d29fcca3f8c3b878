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
/// What `set_memory_limit` last set, or else the device's whole memory.
size_t get_memory_limit();

// Each of these three returns the earlier limit. The first two start at the device's whole memory.

/// The active memory stays within the limit: a GPU spills arrays to the host, and otherwise the
/// allocation throws OutOfMemory. The pool frees what it keeps before the two together pass it.
size_t set_memory_limit(size_t limit);
/// The pool frees what it keeps beyond the limit, now and at each later allocation.
size_t set_cache_limit(size_t limit);
/// Starts at 0, and is only recorded: the system never pages a GPU's memory out.
size_t set_wired_limit(size_t limit);

// These concern all GPUs.

/// Whether a GPU that is out of room spills arrays to the host; if not, the allocation throws. It
/// starts as true, unless MLX_LIKE_SPILL is 0. Returns the earlier setting.
bool set_spilling(bool enabled);
/// Bytes of arrays that are spilled now.
size_t get_spilled_memory();

/// Bytes of the host's memory that are pinned for fast copies, those that the pools keep included.
size_t get_pinned_memory();
/// Beyond this, values stay in pageable memory and are copied more slowly. It starts at half of the
/// host's memory. Returns the earlier limit.
size_t set_pinned_limit(size_t limit);

/// Returns to the system what every pool keeps and no stream still uses. Blocks of up to 128 KiB
/// are cut from larger slabs, and stay.
void clear_cache();

}  // namespace mlx_like
