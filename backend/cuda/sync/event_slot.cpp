#include "backend/cuda/sync/event_slot.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "backend/cuda/driver/setting.h"
#include "backend/cuda/driver/stream.h"
#include "backend/cuda/memory/allocation.h"
#include "mlx_like/base/error.h"
#include "mlx_like/runtime/counters.h"

namespace mlx_like::cuda {
namespace {

constexpr size_t kWordsInLine = 64 / sizeof(uint64_t);
constexpr size_t kSlabBytes = size_t{64} << 10;
constexpr size_t kWordsInSlab = kSlabBytes / sizeof(uint64_t);

bool is_over(const SlotUse& use) { return use.after.completed(); }

// Without concurrent access, the host may not touch managed memory while any kernel runs.
bool slabs_are_managed() {
  if (is_switched_on("MLX_LIKE_PINNED_EVENTS")) return false;
  for (int device = 0; device < Gpu::count(); ++device) {
    if (Gpu::at(device).attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) == 0) return false;
  }
  return true;
}

/// Cuts slots from slabs that it never frees. The lock is never held across a driver call.
class SlotPool {
 public:
  static SlotPool& of(SlotMemory memory) {
    static SlotPool& pinned = *new SlotPool(/*managed=*/false);
    static SlotPool& preferred = slabs_are_managed() ? *new SlotPool(/*managed=*/true) : pinned;
    return memory == SlotMemory::pinned ? pinned : preferred;
  }

  std::span<uint64_t> take(Gpu& gpu) {
    revisit_oldest_busy();
    uint64_t* slot = nullptr;
    while ((slot = take_spare()) == nullptr) grow(gpu);
    std::fill_n(slot, word_count_, 0);
    return {slot, word_count_};
  }

  void give_back(uint64_t* slot, std::vector<SlotUse> uses) {
    const std::lock_guard lock(mutex_);
    if (uses.empty()) {
      spare_.push_back(slot);
    } else {
      busy_.push_back({slot, std::move(uses)});
    }
  }

 private:
  /// A slot with no owner, which kernels may yet touch.
  struct Busy {
    uint64_t* slot;
    std::vector<SlotUse> uses;
  };

  explicit SlotPool(bool managed) : managed_(managed) {}

  // One look for each slot taken keeps pace with the slots given back.
  void revisit_oldest_busy() {
    std::unique_lock lock(mutex_);
    if (busy_.empty()) return;
    Busy oldest = std::move(busy_.front());
    busy_.pop_front();
    lock.unlock();
    std::erase_if(oldest.uses, is_over);
    give_back(oldest.slot, std::move(oldest.uses));
  }

  uint64_t* take_spare() {
    const std::lock_guard lock(mutex_);
    if (spare_.empty()) return nullptr;
    uint64_t* slot = spare_.back();
    spare_.pop_back();
    return slot;
  }

  void grow(Gpu& gpu) {
    auto* slab = static_cast<uint64_t*>(managed_ ? allocate_managed_on_host(gpu, kSlabBytes)
                                                 : allocate_pinned(gpu, kSlabBytes));
    if (slab == nullptr) {
      fail<OutOfMemory>("AtomicEvent", "There is no room for ", kSlabBytes, " bytes of events.");
    }
    count(Counter::driver_allocations);
    // Eight GPUs or more need a second line.
    const size_t stride = (word_count_ + kWordsInLine - 1) / kWordsInLine * kWordsInLine;
    const std::lock_guard lock(mutex_);
    for (size_t at = 0; at + stride <= kWordsInSlab; at += stride) spare_.push_back(slab + at);
  }

  const size_t word_count_ = 1 + static_cast<size_t>(Gpu::count());
  const bool managed_;
  std::mutex mutex_;
  std::vector<uint64_t*> spare_;
  std::deque<Busy> busy_;
};

}  // namespace

EventSlot::EventSlot(Gpu& gpu, SlotMemory memory)
    : memory_(memory), words_(SlotPool::of(memory).take(gpu)) {}

EventSlot::~EventSlot() {
  if (unrecorded_uses_ == 0) SlotPool::of(memory_).give_back(words_.data(), std::move(uses_));
}

void EventSlot::keep_for(CUstream stream) {
  // A full stream blocks the record, so the lock is free meanwhile for the signal that drains it.
  std::unique_lock lock(mutex_);
  ++unrecorded_uses_;
  lock.unlock();

  Gpu& gpu = Gpu::of(stream);
  const ContextScope scope(gpu);
  if (is_capturing(stream)) return;
  const unsigned long long stream_id = id_of(stream);
  CudaEvent after = take_event_of(stream_id, gpu.index());
  after.record(stream);

  lock.lock();
  uses_.push_back({stream_id, std::move(after)});
  --unrecorded_uses_;
}

// A later record on a stream stands for the earlier ones, so each stream needs one event.
CudaEvent EventSlot::take_event_of(unsigned long long stream_id, int device) {
  const std::lock_guard lock(mutex_);
  const auto use = std::ranges::find_if(uses_, [&](const SlotUse& candidate) {
    return candidate.stream_id == stream_id && candidate.after.handle().device() == device;
  });
  if (use == uses_.end()) {
    std::erase_if(uses_, is_over);
    return CudaEvent(device);
  }
  CudaEvent event = std::move(use->after);
  uses_.erase(use);
  return event;
}

}  // namespace mlx_like::cuda
