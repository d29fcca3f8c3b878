#pragma once

#include <cstdint>

namespace mlx_like::cpu {

/// The most threads that work on one loop, its caller included.
int thread_count();

/// `body(context, first, last)` does the items from `first` up to `last`.
using RangeFunction = void (*)(const void* context, int64_t first, int64_t last);

void run_on_pool(int64_t count, int64_t grain, RangeFunction body, const void* context);

/// Calls `body(first, last)` on ranges of `grain` items that cover [0, count), on this thread and
/// on the pool's idle ones. It rethrows the first exception. Any thread may call it at any time.
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  if (count <= grain) {
    body(int64_t{0}, count);
    return;
  }
  const RangeFunction call = [](const void* context, int64_t first, int64_t last) {
    (*static_cast<const Body*>(context))(first, last);
  };
  run_on_pool(count, grain, call, &body);
}

}  // namespace mlx_like::cpu
