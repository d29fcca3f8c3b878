#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "mlx_like/runtime/stream.h"
#include "tests/cpp/runtime/schedule.h"

namespace mlx_like::testing {

/// What the threads' reads found, over many schedules.
struct Tally {
  std::atomic<uint64_t> right = 0;
  std::atomic<uint64_t> failed = 0;
  /// For want of memory.
  std::atomic<uint64_t> refused = 0;
};

/// Runs a schedule on its streams, and says in what it differed from the same graph without faults
/// on the reference stream alone. Empty if in nothing.
std::string run_schedule(const Schedule& schedule, const std::vector<Stream>& streams,
                         const Stream& reference, Tally& tally);

}  // namespace mlx_like::testing
