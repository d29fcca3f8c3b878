// A backend that behaves like two discrete GPUs, for tests. It runs the CPU's kernels on threads of
// its own, after seeded delays, in memory that the host cannot touch and that is poisoned whenever
// it has no user. A test that links the plugin can also make it fail.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mlx_like::simulated {

inline constexpr int kDeviceCount = 2;
inline constexpr size_t kDefaultCapacity = size_t{8} << 30;

/// How many bytes each device can allocate. It starts as MLX_LIKE_SIMULATED_CAPACITY, if that is
/// set.
void set_capacity(size_t bytes);

/// How many bytes of the host's memory the system lets be locked where they lie, and how many are.
void set_lockable_bytes(size_t bytes);
size_t locked_bytes();

/// Makes one later run throw before it launches anything, after this many have gone through.
void fail_run(int after = 0);

/// Every run that is given this int32 scalar throws before it launches anything.
inline constexpr int32_t kFailingScalar = 0x5ca1ab1e;

/// While it is paused, a device accepts work but does none.
void set_paused(int device, bool paused);

/// From now on the device does no work, and every call on its queues and markers throws.
void kill(int device);

struct ParkCounts {
  /// Waits on memory that the devices were given.
  uint64_t parks = 0;
  /// The most streams that had an unreleased one at the same time.
  int most_parked = 0;
};

/// The counts since the last call.
ParkCounts take_park_counts();

}  // namespace mlx_like::simulated
