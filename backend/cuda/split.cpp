// The driver cuts only equal groups, and discourages cutting a remainder again. So the device is
// cut once, and a partition combines as many of the groups as it needs.
#include "backend/cuda/split.h"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <optional>

#include "backend/cuda/driver/green_context.h"
#include "backend/cuda/jit/grid.h"
#include "backend/cuda/jit/replay.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"
#include "mlx_like/runtime/host/wait.h"

namespace mlx_like::cuda {
namespace {

/// A stream closes on its own thread, some time after its last handle is dropped.
constexpr std::chrono::seconds kClosingTime{3};

/// Each partition's resources.
using Shares = std::vector<std::vector<CUdevResource>>;

int64_t rounded(int64_t count, const CUdevSmResource& device) {
  const int64_t alignment = std::max(1U, device.smCoscheduledAlignment);
  return round_up(std::max<int64_t>(count, device.minSmPartitionSize), alignment);
}

/// Nothing if the device does not yield enough groups of that size.
std::optional<Shares> cut(const CUdevResource& device, std::span<const int64_t> counts,
                          int64_t group_size) {
  int64_t needed = 0;
  for (const int64_t count : counts) needed += ceil_div(count, group_size);
  if (needed * group_size > device.sm.smCount) return std::nullopt;

  std::vector<CUdevResource> groups(needed);
  auto made = static_cast<unsigned>(needed);
  CUdevResource rest{};
  const CUresult result =
      driver().cuDevSmResourceSplitByCount(groups.data(), &made, &device, &rest, 0, group_size);
  if (result == CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION) return std::nullopt;
  check(result, "cuDevSmResourceSplitByCount");
  if (made < needed) return std::nullopt;

  Shares shares;
  auto first = groups.begin();
  for (const int64_t count : counts) {
    const auto end = first + ceil_div(count, group_size);
    shares.emplace_back(first, end);
    first = end;
  }
  if (rest.type == CU_DEV_RESOURCE_TYPE_SM && rest.sm.smCount > 0) shares.push_back({rest});
  return shares;
}

Shares shares_of(Gpu& gpu, std::span<const int> asked) {
  CUdevResource device{};
  check(driver().cuDeviceGetDevResource(gpu.handle(), &device, CU_DEV_RESOURCE_TYPE_SM),
        "cuDeviceGetDevResource");
  if (asked.empty()) return {{device}};

  std::vector<int64_t> counts;
  int64_t divisor = 0;
  for (const int count : asked) {
    counts.push_back(rounded(count, device.sm));
    divisor = std::gcd(divisor, counts.back());
  }
  // Large groups leave the driver free to keep a partition's multiprocessors close together.
  const int64_t smallest = rounded(1, device.sm);
  for (const int64_t group_size : {std::max(divisor, smallest), smallest}) {
    if (std::optional<Shares> shares = cut(device, counts, group_size)) return *std::move(shares);
  }
  fail<DeviceError>("split_device", "GPU ", gpu.index(), " has ", device.sm.smCount,
                    " SMs, and cannot give ", std::reduce(counts.begin(), counts.end()),
                    " of them to ", counts.size(), counts.size() == 1 ? " group" : " groups",
                    ". Counts round up to a multiple of ", device.sm.smCoscheduledAlignment,
                    ", and some SMs fit no group. Ask for fewer.");
}

void wait_for_closing_streams(Gpu& gpu) {
  const Clock::time_point deadline = Clock::now() + kClosingTime;
  poll_until([&] {
    destroy_retired_graphs(gpu);
    return GreenContext::live_count(gpu) == 0 || Clock::now() > deadline;
  });
}

}  // namespace

std::vector<std::shared_ptr<Partition>> split(Gpu& gpu, std::span<const int> counts) {
  Shares shares = [&] {
    const ContextScope scope(gpu);
    return shares_of(gpu, counts);
  }();
  wait_for_closing_streams(gpu);

  static std::mutex splitting;
  const std::lock_guard lock(splitting);
  if (const int live = GreenContext::live_count(gpu); live > 0) {
    fail<DeviceError>("split_device", "GPU ", gpu.index(), " is already split, with ", live,
                      " of its partitions still in use. Drop their streams, and the arrays and ",
                      "graphs that were made on them, before splitting it again.");
  }
  GreenContext::destroy_dropped(gpu);
  std::vector<std::shared_ptr<Partition>> partitions;
  partitions.reserve(shares.size());
  for (auto& share : shares) partitions.push_back(std::make_shared<GreenContext>(gpu, share));
  return partitions;
}

}  // namespace mlx_like::cuda
