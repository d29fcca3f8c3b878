#include "mlx_like/runtime/memory.h"

#include <atomic>

#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/memory/pinning.h"
#include "mlx_like/runtime/memory/pool.h"
#include "mlx_like/runtime/memory/spill_state.h"
#include "mlx_like/runtime/spill/pressure.h"
#include "mlx_like/runtime/stream.h"

namespace mlx_like {
namespace {

Pool& default_pool() { return Pool::of(place_of(default_device())); }

/// Programs compute with the limits that they are told, so none is the size of the device.
size_t reported(size_t limit) {
  if (limit != Pool::kNoLimit) return limit;
  return std::get<int64_t>(device_info(default_device()).at("total_memory"));
}

}  // namespace

size_t get_active_memory() { return default_pool().usage().active; }
size_t get_peak_memory() { return default_pool().usage().peak; }
void reset_peak_memory() { default_pool().reset_peak(); }
size_t get_memory_limit() { return reported(default_pool().memory_limit()); }

// Freeing may wait for the driver, so a block that comes back cannot do it itself.
size_t get_cache_memory() {
  Pool& pool = default_pool();
  pool.trim_to_limit();
  return pool.clearable_bytes();
}

size_t set_memory_limit(size_t limit) {
  const size_t earlier = default_pool().set_memory_limit(limit);
  note_memory_limits();
  return reported(earlier);
}

size_t set_cache_limit(size_t limit) { return reported(default_pool().set_cache_limit(limit)); }

size_t set_wired_limit(size_t limit) {
  static std::atomic<size_t> wired_limit = 0;
  return wired_limit.exchange(limit);
}

bool set_spilling(bool enabled) { return exchange_spilling_allowed(enabled); }
size_t get_spilled_memory() { return spilled_bytes(); }

size_t get_pinned_memory() { return pinned_memory(); }
size_t set_pinned_limit(size_t limit) { return exchange_pinned_limit(limit); }

void clear_cache() {
  for (Pool* pool : Pool::all()) pool->clear();
}

}  // namespace mlx_like
