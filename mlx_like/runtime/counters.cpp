#include "mlx_like/runtime/counters.h"

#include <array>

#include "mlx_like/runtime/host/tally.h"

namespace mlx_like {
namespace {

constexpr std::array kNames = {
    "kernels",      "compilations",        "plan_hits",          "plan_misses",
    "bytes_copied", "bytes_spilled",       "bytes_restored",     "in_place_updates",
    "parks",        "cuda_events_created", "driver_allocations", "lookup_ns",
    "enqueue_ns",   "launch_ns",           "speculations"};
static_assert(kNames.size() == static_cast<size_t>(Counter::speculations) + 1);

constinit std::array<Tally, kNames.size()> totals;

}  // namespace

void count(Counter counter, uint64_t amount) {
  totals[static_cast<size_t>(counter)].add(static_cast<int64_t>(amount));
}

std::map<std::string, uint64_t> counters() {
  std::map<std::string, uint64_t> all;
  for (size_t i = 0; i < kNames.size(); ++i) all[kNames[i]] = totals[i].total();
  return all;
}

}  // namespace mlx_like
