// Counts of what the runtime has done.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace mlx_like {

/// What is counted. `counters` gives each under this name.
enum class Counter : uint8_t {
  kernels,              ///< steps run, on any device
  compilations,         ///< kernels compiled for queued work, and not found in the disk cache
  plan_hits,            ///< evaluations that reused a plan
  plan_misses,          ///< evaluations that made one
  bytes_copied,         ///< by transfers, and by updates that could not be done in place
  bytes_spilled,        ///< of a GPU's memory that values gave up for others
  bytes_restored,       ///< that spilled values took again
  in_place_updates,     ///< slice updates and scatters that overwrote their input
  parks,                ///< tasks for whose CPU input the GPU itself waited
  cuda_events_created,  ///< by the driver, not taken from the pool
  driver_allocations,   ///< of device or pinned memory, not taken from a pool
  lookup_ns,            ///< callers' time walking graphs and finding or making plans
  enqueue_ns,           ///< callers' time binding plans and queueing their work
  launch_ns,            ///< GPU streams' threads' time handing work to the driver
  speculations,         ///< kernels compiled for other sizes, before any work needed them
};

/// Adds to a counter, from any thread. It is for the runtime and its backends.
void count(Counter counter, uint64_t amount = 1);

/// Every counter by name, since the process began. Work counts when its stream reaches it.
std::map<std::string, uint64_t> counters();

}  // namespace mlx_like
