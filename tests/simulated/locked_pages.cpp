#include "tests/simulated/locked_pages.h"

#include <cstdint>
#include <map>
#include <mutex>

#include "tests/simulated/controls.h"
#include "tests/simulated/device.h"
#include "tests/simulated/device_stream.h"
#include "tests/simulated/parking.h"

namespace mlx_like::simulated {
namespace {

struct LockedPages {
  std::mutex mutex;
  /// The end of each range, and its start, which the queued copies share.
  std::map<uintptr_t, std::shared_ptr<const uintptr_t>> ranges;
  size_t bytes = 0;
  size_t capacity = SIZE_MAX;
};

LockedPages& locked_pages() {
  static auto* const instance = new LockedPages;
  return *instance;
}

bool is_any_dead() {
  for (int device = 0; device < kDeviceCount; ++device) {
    if (is_dead(device)) return true;
  }
  return false;
}

}  // namespace

bool lock_pages(void* memory, size_t bytes) {
  const auto start = reinterpret_cast<uintptr_t>(memory);
  LockedPages& all = locked_pages();
  const std::lock_guard lock(all.mutex);
  const auto next = all.ranges.upper_bound(start);
  if (next != all.ranges.end() && *next->second < start + bytes) {
    report_misuse("Memory was locked twice, or was freed while it was locked.");
  }
  if (bytes == 0 || all.bytes + bytes > all.capacity) return false;
  all.ranges[start + bytes] = std::make_shared<uintptr_t>(start);
  all.bytes += bytes;
  return true;
}

void unlock_pages(void* memory, size_t bytes) {
  const auto start = reinterpret_cast<uintptr_t>(memory);
  {
    LockedPages& all = locked_pages();
    const std::lock_guard lock(all.mutex);
    const auto range = all.ranges.find(start + bytes);
    if (range == all.ranges.end() || *range->second != start) {
      report_misuse("Memory was unlocked that is not a locked range.");
    }
    if (range->second.use_count() > 1 && !is_any_dead()) {
      report_misuse("Memory was unlocked while a copy of it was queued.");
    }
    all.ranges.erase(range);
    all.bytes -= bytes;
  }
  await_parks(std::nullopt);
}

std::shared_ptr<const void> use_locked_pages(const void* memory, size_t bytes) {
  const auto start = reinterpret_cast<uintptr_t>(memory);
  LockedPages& all = locked_pages();
  const std::lock_guard lock(all.mutex);
  const auto range = all.ranges.upper_bound(start);
  if (range == all.ranges.end() || *range->second > start || range->first < start + bytes) {
    return nullptr;
  }
  return range->second;
}

size_t locked_bytes() {
  LockedPages& all = locked_pages();
  const std::lock_guard lock(all.mutex);
  return all.bytes;
}

void set_lockable_bytes(size_t bytes) {
  LockedPages& all = locked_pages();
  const std::lock_guard lock(all.mutex);
  all.capacity = bytes;
}

}  // namespace mlx_like::simulated
