#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "backend/cuda/sync/cuda_event.h"

namespace mlx_like::cuda {

/// A stream's last kernel that touches a slot.
struct SlotUse {
  unsigned long long stream_id;
  CudaEvent after;
};

enum class SlotMemory : uint8_t {
  preferred,  ///< managed, where every device allows that
  pinned,     ///< which stream memory operations need
};

/// The memory of one AtomicEvent: a zeroed cache line on the host that every GPU reaches. It comes
/// from a pool, which reuses it only once no kernel can touch it.
///
/// The host and the GPUs share no atomic read-modify-write, so each has a word of its own.
class EventSlot {
 public:
  /// `gpu` allocates, if the pool has to grow.
  explicit EventSlot(Gpu& gpu, SlotMemory memory = SlotMemory::preferred);
  ~EventSlot();
  EventSlot(const EventSlot&) = delete;
  EventSlot& operator=(const EventSlot&) = delete;

  std::span<uint64_t> words() const { return words_; }
  uint64_t& host_word() const { return words_[0]; }
  uint64_t& device_word(int device) const { return words_[1 + device]; }

  /// Keeps the memory from reuse until the stream has passed its work so far. If the stream is
  /// capturing a graph, which may run at any time, or if this throws, that is for good.
  void keep_for(CUstream stream);

 private:
  CudaEvent take_event_of(unsigned long long stream_id, int device);

  SlotMemory memory_;
  std::span<uint64_t> words_;
  std::mutex mutex_;
  std::vector<SlotUse> uses_;
  int unrecorded_uses_ = 0;
};

}  // namespace mlx_like::cuda
