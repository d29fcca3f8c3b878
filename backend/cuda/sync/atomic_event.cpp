#include "backend/cuda/sync/atomic_event.h"

#include <algorithm>
#include <atomic>

#include "backend/cuda/sync/event_kernels.h"
#include "backend/cuda/sync/event_slot.h"
#include "mlx_like/runtime/backend.h"
#include "mlx_like/runtime/host/wait.h"

namespace mlx_like::cuda {

AtomicEvent::AtomicEvent(int device) {
  Gpu& gpu = Gpu::at(device);
  EventKernels::of(gpu);
  slot_ = std::make_shared<EventSlot>(gpu);
}

void AtomicEvent::wait(uint64_t value) const {
  if (!is_signaled(value)) poll_until([&] { return is_signaled(value); });
}

void AtomicEvent::wait(uint64_t value, const Stream& stream) const {
  enqueue(stream, [event = *this, value](Queue&) { event.wait(value); });
}

void AtomicEvent::wait(uint64_t value, CUstream stream) const {
  if (is_signaled(value)) return;
  Gpu& gpu = Gpu::of(stream);
  const ContextScope scope(gpu);
  EventKernels::of(gpu).wait(stream, slot_->words(), value);
  keep_for(stream);
}

void AtomicEvent::signal(uint64_t value) const {
  const std::atomic_ref word(slot_->host_word());
  uint64_t seen = word.load(std::memory_order_relaxed);
  while (seen < value && !word.compare_exchange_weak(seen, value, std::memory_order_release,
                                                     std::memory_order_relaxed)) {
  }
}

void AtomicEvent::signal(uint64_t value, const Stream& stream) const {
  if (stream.device.type == Device::cpu) {
    enqueue(stream, [event = *this, value](Queue&) { event.signal(value); });
  } else {
    enqueue(stream, [event = *this, value](Queue& queue) {
      event.signal(value, static_cast<CUstream>(queue.native_handle()));
    });
  }
}

void AtomicEvent::signal(uint64_t value, CUstream stream) const {
  Gpu& gpu = Gpu::of(stream);
  const ContextScope scope(gpu);
  EventKernels::of(gpu).raise(stream, &slot_->device_word(gpu.index()), value);
  keep_for(stream);
}

uint64_t AtomicEvent::value() const {
  uint64_t highest = 0;
  for (uint64_t& word : slot_->words()) {
    highest = std::max(highest, std::atomic_ref(word).load(std::memory_order_acquire));
  }
  return highest;
}

uint64_t* AtomicEvent::host_word() const { return &slot_->host_word(); }

uint64_t* AtomicEvent::device_word(int device) const {
  return &slot_->device_word(Gpu::at(device).index());
}

void AtomicEvent::keep_for(CUstream stream) const { slot_->keep_for(stream); }

}  // namespace mlx_like::cuda
