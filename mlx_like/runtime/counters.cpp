#include "mlx_like/runtime/counters.h"

#include <array>
#include <atomic>

namespace mlx_like {
namespace {

constexpr std::array kNames = {"kernels",     "compilations",        "plan_hits",
                               "plan_misses", "bytes_copied",        "in_place_updates",
                               "parks",       "cuda_events_created", "driver_allocations",
                               "lookup_ns",   "enqueue_ns",          "launch_ns"};
static_assert(kNames.size() == static_cast<size_t>(Counter::launch_ns) + 1);

struct alignas(64) Total {
  std::atomic<uint64_t> value;
};
std::array<Total, kNames.size()> totals;

}  // namespace

void count(Counter counter, uint64_t amount) {
  totals[static_cast<size_t>(counter)].value.fetch_add(amount, std::memory_order_relaxed);
}

std::map<std::string, uint64_t> counters() {
  std::map<std::string, uint64_t> all;
  for (size_t i = 0; i < kNames.size(); ++i) all[kNames[i]] = totals[i].value;
  return all;
}

}  // namespace mlx_like
