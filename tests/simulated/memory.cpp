#include "tests/simulated/memory.h"

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>

#include "mlx_like/base/error.h"
#include "tests/simulated/controls.h"

namespace mlx_like::simulated {
namespace {

constexpr int kTagShift = 58;
constexpr uintptr_t kAddressMask = (uintptr_t{1} << kTagShift) - 1;

size_t first_capacity() {
  const char* given = std::getenv("MLX_LIKE_SIMULATED_CAPACITY");  // NOLINT(concurrency-mt-unsafe)
  return given != nullptr ? std::strtoull(given, nullptr, 10) : kDefaultCapacity;
}

std::atomic<size_t> device_capacity = first_capacity();

struct Allocations {
  std::mutex mutex;
  std::array<size_t, kDeviceCount> used{};
  /// The end of each pinned block, and its start.
  std::map<uintptr_t, uintptr_t> pinned;
  /// A leak checker cannot follow a device's addresses.
  std::set<void*> on_devices;
};

Allocations& allocations() {
  static auto* const instance = new Allocations;
  return *instance;
}

uintptr_t number(const void* address) { return reinterpret_cast<uintptr_t>(address); }

std::byte* with_tag(const void* address, uintptr_t tag) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<std::byte*>((number(address) & kAddressMask) | tag << kTagShift);
}

}  // namespace

void set_capacity(size_t bytes) { device_capacity = bytes; }

size_t capacity() { return device_capacity; }

void* allocate(Place place, size_t bytes) {
  Allocations& all = allocations();
  const std::lock_guard lock(all.mutex);
  const bool on_device = place.kind == Place::Kind::device;
  if (on_device && all.used[place.device] + bytes > capacity()) return nullptr;
  void* memory = cpu_backend().allocate({}, bytes);
  if (memory == nullptr) return nullptr;
  poison(memory, bytes);
  if (!on_device) {
    all.pinned[number(memory) + bytes] = number(memory);
    return memory;
  }
  all.used[place.device] += bytes;
  all.on_devices.insert(memory);
  return with_tag(memory, place.device + 1);
}

void free(Place place, void* address, size_t bytes) {
  Allocations& all = allocations();
  const std::lock_guard lock(all.mutex);
  if (place.kind == Place::Kind::device) {
    all.used[place.device] -= bytes;
    all.on_devices.erase(with_tag(address, 0));
  } else {
    all.pinned.erase(number(address) + bytes);
  }
  cpu_backend().free({}, with_tag(address, 0), bytes);
}

// All ones is NaN in every floating-point dtype.
void poison(void* address, size_t bytes) { std::memset(with_tag(address, 0), 0xFF, bytes); }

bool is_on(int device, const void* address) { return address == with_tag(address, device + 1); }

std::byte* resolve(int device, const void* address) {
  std::byte* memory = with_tag(address, 0);
  if (is_on(device, address)) return memory;
  Allocations& all = allocations();
  const std::lock_guard lock(all.mutex);
  const auto block = all.pinned.upper_bound(number(address));
  if (block == all.pinned.end() || block->second > number(address)) {
    fail<DeviceError>("simulated", "GPU ", device, " was given memory that it cannot reach.");
  }
  return memory;
}

}  // namespace mlx_like::simulated
