#include "backend/cuda/sync/event_pool.h"

#include <array>
#include <mutex>
#include <utility>
#include <vector>

#include "backend/cuda/driver/per_device.h"
#include "mlx_like/base/error.h"
#include "mlx_like/runtime/counters.h"

namespace mlx_like::cuda {
namespace {

constexpr unsigned kAllFlags =
    CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS;
constexpr size_t kBatch = 16;

/// One device's spare events. The lock is never held across a driver call.
class EventPool {
 public:
  explicit EventPool(Gpu& gpu) : gpu_(gpu) {}

  CUevent take(unsigned flags) {
    while (true) {
      if (CUevent event = take_spare(flags)) return event;
      stock(flags, kBatch);
    }
  }

  void give_back(unsigned flags, CUevent event) {
    const std::lock_guard lock(mutex_);
    spare_[flags].push_back(event);
  }

  void stock(unsigned flags, size_t amount) {
    const ContextScope scope(gpu_);
    for (size_t i = 0; i < amount; ++i) {
      CUevent event = nullptr;
      check(driver().cuEventCreate(&event, flags), "cuEventCreate");
      count(Counter::cuda_events_created);
      give_back(flags, event);
    }
  }

 private:
  CUevent take_spare(unsigned flags) {
    const std::lock_guard lock(mutex_);
    std::vector<CUevent>& spare = spare_[flags];
    if (spare.empty()) return nullptr;
    CUevent event = spare.back();
    spare.pop_back();
    return event;
  }

  Gpu& gpu_;
  std::mutex mutex_;
  std::array<std::vector<CUevent>, kAllFlags + 1> spare_;
};

unsigned checked(unsigned flags) {
  if (flags > kAllFlags) {
    fail("CudaEvent", "Flags ", flags, " are not a combination of cudaEventBlockingSync, ",
         "cudaEventDisableTiming and cudaEventInterprocess.");
  }
  return flags;
}

}  // namespace

CudaEventHandle::CudaEventHandle(int device, unsigned flags)
    : gpu_(&Gpu::at(device)),
      flags_(checked(flags)),
      event_(per_device<EventPool>(*gpu_).take(flags_)) {}

CudaEventHandle::~CudaEventHandle() {
  if (event_ != nullptr) per_device<EventPool>(*gpu_).give_back(flags_, event_);
}

CudaEventHandle::CudaEventHandle(CudaEventHandle&& other) noexcept
    : gpu_(other.gpu_), flags_(other.flags_), event_(std::exchange(other.event_, nullptr)) {}

CudaEventHandle& CudaEventHandle::operator=(CudaEventHandle&& other) noexcept {
  CudaEventHandle taken(std::move(other));
  std::swap(gpu_, taken.gpu_);
  std::swap(flags_, taken.flags_);
  std::swap(event_, taken.event_);
  return *this;
}

void stock_events(int device, unsigned flags, size_t amount) {
  per_device<EventPool>(Gpu::at(device)).stock(checked(flags), amount);
}

}  // namespace mlx_like::cuda
