#include "tests/cpp/runtime/crowding.h"

#include <algorithm>
#include <stdexcept>

#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/memory.h"
#include "mlx_like/runtime/memory/buffer.h"

namespace mlx_like::testing {
namespace {

constexpr size_t kLargestSlabBlock = 128 << 10;

}  // namespace

Crowding::Crowding(Scarcity scarcity, size_t room, bool pins_little)
    : pinned_limit_(set_pinned_limit(pins_little ? room / 4 : SIZE_MAX)) {
  for (int gpu = 0; gpu < device_count(Device::gpu); ++gpu) {
    const Place place = gpus_.emplace_back(place_of({Device::gpu, gpu}));
    if (scarcity == Scarcity::limit) {
      Pool::of(place).set_memory_limit(room);
    } else {
      fill(place, room);
    }
    Pool::of(place).reset_peak();
  }
}

Crowding::~Crowding() {
  set_pinned_limit(pinned_limit_);
  for (const Place place : gpus_) Pool::of(place).set_memory_limit(Pool::kNoLimit);
  for (const auto& [place, memory, bytes] : ballast_) {
    backend_of(Device::gpu).free(place, memory, bytes);
  }
}

size_t Crowding::peak() const {
  size_t most = 0;
  for (const Place place : gpus_) most = std::max(most, Pool::of(place).usage().peak);
  return most;
}

size_t Crowding::own_memory() const {
  size_t bytes = 0;
  for (const BufferRef& keeper : slab_keepers_) bytes += keeper->bytes();
  return bytes;
}

void Crowding::fill(Place place, size_t room) {
  // A slab is larger than the room, so each size gets one beforehand, which a block keeps.
  for (size_t bytes = kBufferAlignment; bytes <= kLargestSlabBlock; bytes *= 2) {
    const BufferRef& keeper = slab_keepers_.emplace_back(std::make_shared<Buffer>(place, bytes));
    keeper->allocate(nullptr);
    keeper->set_stays(true);
  }
  clear_cache();
  Backend& backend = backend_of(Device::gpu);
  void* const spared = backend.allocate(place, room);
  if (spared == nullptr) throw std::length_error("The GPU has less than the room for this test.");
  for (size_t bytes = size_t{1} << 40; bytes >= kBufferAlignment; bytes /= 2) {
    if (void* memory = backend.allocate(place, bytes)) ballast_.push_back({place, memory, bytes});
  }
  backend.free(place, spared, room);
}

}  // namespace mlx_like::testing
