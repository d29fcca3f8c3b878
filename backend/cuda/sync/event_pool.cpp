#include "backend/cuda/sync/event_pool.h"

#include <algorithm>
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
    shelves_[flags].spare.push_back(event);
  }

  void reserve(unsigned flags, size_t amount) {
    std::unique_lock lock(mutex_);
    Shelf& shelf = shelves_[flags];
    const size_t in_use = shelf.created - shelf.spare.size();
    const size_t wanted = std::max(shelf.reserved, in_use) + amount;
    const size_t missing = wanted - std::min(wanted, shelf.created);
    lock.unlock();
    stock(flags, missing);
    lock.lock();
    shelf.reserved += amount;
  }

  void end_reserve(unsigned flags, size_t amount) {
    const std::lock_guard lock(mutex_);
    shelves_[flags].reserved -= amount;
  }

 private:
  struct Shelf {
    std::vector<CUevent> spare;
    size_t created = 0;
    size_t reserved = 0;
  };

  void stock(unsigned flags, size_t amount) {
    const ContextScope scope(gpu_);
    for (size_t i = 0; i < amount; ++i) {
      CUevent event = nullptr;
      check(driver().cuEventCreate(&event, flags), "cuEventCreate");
      count(Counter::cuda_events_created);
      const std::lock_guard lock(mutex_);
      shelves_[flags].spare.push_back(event);
      ++shelves_[flags].created;
    }
  }

  CUevent take_spare(unsigned flags) {
    const std::lock_guard lock(mutex_);
    std::vector<CUevent>& spare = shelves_[flags].spare;
    if (spare.empty()) return nullptr;
    CUevent event = spare.back();
    spare.pop_back();
    return event;
  }

  Gpu& gpu_;
  std::mutex mutex_;
  std::array<Shelf, kAllFlags + 1> shelves_;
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

void CudaEventHandle::wait() const {
  const ContextScope scope(*gpu_);
  check(driver().cuEventSynchronize(event_), "cuEventSynchronize");
}

bool CudaEventHandle::completed() const {
  const ContextScope scope(*gpu_);
  const CUresult result = driver().cuEventQuery(event_);
  if (result == CUDA_ERROR_NOT_READY) return false;
  check(result, "cuEventQuery");
  return true;
}

EventReserve::EventReserve(Gpu& gpu, unsigned flags, size_t amount)
    : gpu_(gpu), flags_(checked(flags)), amount_(amount) {
  per_device<EventPool>(gpu_).reserve(flags_, amount_);
}

EventReserve::~EventReserve() { per_device<EventPool>(gpu_).end_reserve(flags_, amount_); }

}  // namespace mlx_like::cuda
