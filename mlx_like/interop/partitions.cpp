#include "mlx_like/interop/partitions.h"

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/devices.h"

namespace mlx_like::cuda {
namespace {

// More than any device has. It keeps a wild request from filling the host's memory.
constexpr int kMaxGroups = 1 << 16;

DeviceSplit split(int index, const std::vector<int>& counts) {
  const Device device(Device::gpu, index);
  DeviceSplit result;
  for (std::shared_ptr<Partition>& partition : backend_of(device).split(index, counts)) {
    result.resources.push_back({partition->multiprocessor_count()});
    QueueOptions options;
    options.partition = std::move(partition);
    result.streams.push_back(new_stream(device, std::move(options)));
  }
  return result;
}

}  // namespace

DeviceSplit split_device(int device, int num_groups, int min_count) {
  if (num_groups <= 0 || min_count <= 0) {
    fail("split_device", "num_groups and min_count must be positive, not ", num_groups, " and ",
         min_count, ".");
  }
  if (num_groups > kMaxGroups) {
    fail<DeviceError>("split_device", "No GPU has the SMs for ", num_groups,
                      " groups. Ask for fewer.");
  }
  return split(device, std::vector<int>(num_groups, min_count));
}

DeviceSplit split_device_by_sm_count(int device, const std::vector<int>& sm_counts) {
  for (const int count : sm_counts) {
    if (count <= 0)
      fail("split_device_by_sm_count", "SM counts must be positive, not ", count, ".");
  }
  return split(device, sm_counts);
}

std::pair<int, int> sm_count_constraint(int major, int minor) {
  if (major >= 9) return {8, 8};
  if (major == 8) return {4, 2};
  if (major == 7) return {2, 2};
  if (major == 6) return {1, 1};
  fail("sm_count_constraint", "Compute capability ", major, '.', minor,
       " has no SM partitions: 6.0 is needed.");
}

}  // namespace mlx_like::cuda
