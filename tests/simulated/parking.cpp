#include "tests/simulated/parking.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "tests/simulated/controls.h"
#include "tests/simulated/device_stream.h"

namespace mlx_like::simulated {
namespace {

constexpr int kStallingStreams = 8;

struct Entry {
  bool is_on(std::optional<int> wanted) const { return !wanted || device == *wanted; }

  const DeviceStream* stream;
  int device;
  std::function<bool()> is_released;
};

struct Parks {
  int parked_streams(std::optional<int> device) const {
    std::set<const DeviceStream*> streams;
    for (const auto& [number, park] : live) {
      if (park.is_on(device) && !park.is_released()) streams.insert(park.stream);
    }
    return static_cast<int>(streams.size());
  }

  std::mutex mutex;
  std::condition_variable passed;
  std::map<uint64_t, Entry> live;
  std::atomic<int> live_count = 0;
  uint64_t next_number = 0;
  ParkCounts counts;
};

Parks& parks() {
  static auto* const instance = new Parks;
  return *instance;
}

}  // namespace

Park::Park(const DeviceStream& stream, std::function<bool()> is_released) {
  Parks& all = parks();
  const std::lock_guard lock(all.mutex);
  number_ = all.next_number++;
  all.live.emplace(number_, Entry{&stream, stream.device(), std::move(is_released)});
  ++all.live_count;
  ++all.counts.parks;
  all.counts.most_parked = std::max(all.counts.most_parked, all.parked_streams({}));
}

Park::~Park() {
  Parks& all = parks();
  const std::lock_guard lock(all.mutex);
  all.live.erase(number_);
  --all.live_count;
  all.passed.notify_all();
}

void await_parks(std::optional<int> device) {
  Parks& all = parks();
  std::unique_lock lock(all.mutex);
  const uint64_t end = all.next_number;
  all.passed.wait(lock, [&] {
    return std::none_of(all.live.begin(), all.live.lower_bound(end),
                        [&](const auto& park) { return park.second.is_on(device); });
  });
}

bool is_stalled(int device) {
  Parks& all = parks();
  if (all.live_count.load(std::memory_order_relaxed) < kStallingStreams) return false;
  const std::lock_guard lock(all.mutex);
  return all.parked_streams(device) >= kStallingStreams;
}

ParkCounts take_park_counts() {
  Parks& all = parks();
  const std::lock_guard lock(all.mutex);
  return std::exchange(all.counts, {});
}

}  // namespace mlx_like::simulated
