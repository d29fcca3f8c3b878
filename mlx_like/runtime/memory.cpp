#include "mlx_like/runtime/memory.h"

#include "mlx_like/runtime/pool.h"
#include "mlx_like/runtime/stream.h"

namespace mlx_like {
namespace {

Pool& default_pool() { return Pool::of(place_of(default_device())); }

}  // namespace

size_t get_active_memory() { return default_pool().usage().active; }
size_t get_peak_memory() { return default_pool().usage().peak; }
void reset_peak_memory() { default_pool().reset_peak(); }
size_t get_cache_memory() { return default_pool().usage().cached; }

void clear_cache() {
  for (Pool* pool : Pool::all()) pool->trim();
}

}  // namespace mlx_like
