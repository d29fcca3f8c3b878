#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "mlx_like/base/device.h"
#include "mlx_like/runtime/fence.h"

namespace mlx_like {

struct Block {
  std::byte* memory = nullptr;
  size_t size = 0;
};

/// The memory of one place, kept for reuse. Any thread may use it, and it is never destroyed.
///
/// A block comes back with the fences of its last uses, which may still be on a GPU. It goes out
/// again only when they are done, or to the stream that they are on.
class Pool {
 public:
  static Pool& of(Place place);
  static std::vector<Pool*> all();

  /// `first_user` is the worker that is calling, if only its queue will touch the block before its
  /// present task is done; else null. Throws OutOfMemory.
  Block take(size_t bytes, const Worker* first_user);

  /// Every use has been handed to its device, or is about to be.
  void give_back(Block block, Fences uses);

  /// Frees kept blocks whose uses are done, until at most `allowance` bytes of them are left.
  void trim(size_t allowance = 0);

  static constexpr size_t kNoLimit = SIZE_MAX;
  // Each returns the earlier limit. See memory.h.
  size_t set_memory_limit(size_t limit);
  size_t set_cache_limit(size_t limit);

  struct Usage {
    size_t active = 0;
    size_t peak = 0;
    size_t cached = 0;
  };
  Usage usage() const;
  void reset_peak();

 private:
  struct Kept {
    std::byte* memory;
    Fences uses;
  };

  Pool(Place place, Backend& backend);

  std::byte* take_kept(size_t size, const Worker* first_user);
  std::byte* take_fresh(size_t bytes);
  void keep(Block block, Fences uses);
  bool fits_limit(size_t size) const;
  std::byte* allocate(size_t size);
  void await_kept_blocks();
  bool is_lost() const;
  void note_taken(size_t size);

  const Place place_;
  Backend& backend_;
  // Those two are read without the lock, and these change all the time.
  alignas(64) std::unordered_map<size_t, std::vector<Kept>> kept_;
  Usage usage_;
  /// The part of the cached bytes that is not in slabs.
  size_t freeable_ = 0;
  std::atomic<size_t> memory_limit_ = kNoLimit;
  std::atomic<size_t> cache_limit_ = kNoLimit;
};

/// Where a device's own work keeps its values.
inline Place place_of(Device device) {
  return device.type == Device::gpu ? Place{Place::Kind::device, device.index} : Place{};
}

}  // namespace mlx_like
