#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "mlx_like/base/device.h"
#include "mlx_like/runtime/streams/fence.h"

namespace mlx_like {

class Buffer;

struct Block {
  std::byte* memory = nullptr;
  size_t size = 0;
  /// Its place in the pool's list of holders.
  uint32_t entry = 0;
};

/// The memory of one place, kept for reuse. Any thread may use it, and it is never destroyed.
///
/// A block comes back with the fences of its last uses, which may still be on a GPU. It goes out
/// again only when they are done, or to the stream that they are on.
class Pool {
 public:
  static Pool& of(Place place);
  static std::vector<Pool*> all();

  Place place() const { return place_; }

  /// The size of the block that serves so many bytes.
  static size_t size_class(size_t bytes);

  /// `first_user` is the worker that is calling, if only its queue will touch the block before its
  /// present task is done; else null. Throws OutOfMemory.
  Block take(Buffer& holder, const Worker* first_user);
  /// The same, if it needs no wait and frees nothing, and new memory leaves `margin` bytes below
  /// the limit. Otherwise the block is empty.
  Block take_if_easy(Buffer& holder, const Worker* first_user, size_t margin);

  /// For a block that changes hands outside the pool. The holder may be null.
  void set_holder(const Block& block, Buffer* holder);
  /// The pools' lock is held meanwhile, so a holder is whole, but may be about to be destroyed.
  void visit_holders(const std::function<void(Buffer&)>& visit) const;

  /// Every use has been handed to its device, or is about to be.
  void give_back(Block block, Fences uses);

  /// Frees kept blocks whose uses are done, until at most `allowance` bytes of them are left. Those
  /// with locked pages stay, since unlocking waits for the GPUs.
  void trim(size_t allowance = 0);
  /// Frees all kept blocks whose uses are done, and the slabs that have no other blocks.
  void clear();
  /// Frees the blocks that nobody has taken since the last call.
  void trim_unwanted();
  /// Frees what it keeps beyond the cache's limit, idle slabs included.
  void trim_to_limit();

  static constexpr size_t kNoLimit = SIZE_MAX;
  // Each returns the earlier limit. See memory.h.
  size_t set_memory_limit(size_t limit);
  size_t set_cache_limit(size_t limit);
  size_t memory_limit() const { return memory_limit_; }

  struct Usage {
    size_t active = 0;
    size_t peak = 0;
    size_t cached = 0;
  };
  Usage usage() const;
  /// The peak is zero until the next block is handed out, or until `note_peak`.
  void reset_peak();
  /// For a block that a new value takes over outside the pool.
  void note_peak();
  /// What `clear` would free once all uses are done. The rest of `cached` lies between small
  /// blocks.
  size_t clearable_bytes() const;

 private:
  struct Kept {
    std::byte* memory;
    Fences uses;
    bool is_unwanted = false;
  };

  Pool(Place place, Backend& backend);

  Block take_kept(Buffer& holder, const Worker* first_user);
  Block take_larger(Buffer& holder, const Worker* first_user);
  Block take_of_size(size_t size, Buffer& holder, const Worker* first_user);
  Block take_fresh(Buffer& holder);
  Block adopt(std::byte* fresh, Buffer& holder);
  void free_kept(const std::function<bool(Kept&)>& should_go);
  std::set<std::byte*> full_slabs(size_t size, const std::vector<Kept>& blocks,
                                  bool must_be_done) const;
  void free_idle_slabs(size_t spared);
  void free(const std::vector<Block>& blocks);
  void keep(Block block, Fences uses);
  bool fits_limit(size_t size) const;
  std::byte* allocate(size_t size);
  void await_kept_blocks();
  bool is_lost() const;
  Block hand_out(std::byte* memory, size_t size, Buffer& holder);

  const Place place_;
  Backend& backend_;
  // Those two are read without the lock, and these change all the time.
  alignas(64) std::unordered_map<size_t, std::vector<Kept>> kept_;
  std::set<std::byte*, std::greater<>> slabs_;
  std::vector<Buffer*> holders_;
  std::vector<uint32_t> free_entries_;
  Usage usage_;
  /// The part of the cached bytes that is not in slabs.
  size_t freeable_ = 0;
  /// The most that has been active since the last `clear`.
  size_t most_active_ = 0;
  /// The real sizes of the blocks that are out as smaller ones. Their rest counts as cached.
  std::unordered_map<std::byte*, size_t> lent_;
  std::atomic<size_t> memory_limit_ = kNoLimit;
  std::atomic<size_t> cache_limit_ = kNoLimit;
};

/// As in "the memory of GPU 0".
std::string name_of(Place place);

/// Where a device's own work keeps its values.
inline Place place_of(Device device) {
  return device.type == Device::gpu ? Place{Place::Kind::device, device.index} : Place{};
}

}  // namespace mlx_like
