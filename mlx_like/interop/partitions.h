// Streams that each have some of a GPU's multiprocessors (SMs) to themselves, so that short work on
// one never queues behind long work on another. They are CUDA's green contexts.
#pragma once

#include <utility>
#include <vector>

#include "mlx_like/runtime/stream.h"

namespace mlx_like::cuda {

/// What one partition was granted.
struct SmResource {
  int sm_count;
};

/// One entry for each group, and last one for the multiprocessors that are left, if any are.
struct DeviceSplit {
  std::vector<Stream> streams;
  std::vector<SmResource> resources;
};

// Counts round up to `sm_count_constraint`. A count below one is a std::invalid_argument, and more
// than the device can give is a DeviceError. So is a second split of a device while any stream of
// the first lives; it waits up to three seconds for streams that were just dropped.

/// `num_groups` equal groups, each of at least `min_count` multiprocessors.
DeviceSplit split_device(int device, int num_groups, int min_count);
/// One group for each count, of at least that many.
DeviceSplit split_device_by_sm_count(int device, const std::vector<int>& sm_counts);

/// The fewest multiprocessors in a group, and the number that its count is a multiple of, for a
/// compute capability of 6.0 or more.
std::pair<int, int> sm_count_constraint(int major, int minor);

}  // namespace mlx_like::cuda
