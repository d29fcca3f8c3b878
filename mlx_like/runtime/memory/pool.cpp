#include "mlx_like/runtime/memory/pool.h"

#include <algorithm>
#include <bit>
#include <map>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/host/fork.h"
#include "mlx_like/runtime/host/wait.h"
#include "mlx_like/runtime/memory/buffer.h"
#include "mlx_like/runtime/memory/pinning.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

// Small blocks are cut from slabs, since a driver call costs up to 1 ms.
constexpr size_t kLargestSlabBlock = size_t{128} << 10;
constexpr size_t kSlabSize = size_t{1} << 20;
// The host has no out-of-memory error to prompt a trim, so its pool trims itself past this.
constexpr size_t kHostCacheAllowance = size_t{256} << 20;
// A GPU that holds this much more than it has ever used at once, and half as much again, hands
// out blocks of up to so many times the size.
constexpr size_t kLeastSurplus = size_t{256} << 20;
constexpr size_t kMostOversize = 2;

/// Blocks of the GPUs that have left their pools, and that the driver has yet to get back.
std::atomic<size_t> frees_under_way = 0;

size_t bytes_to_allocate(size_t size) { return size <= kLargestSlabBlock ? kSlabSize : size; }

/// A foreign stream's next point may never come. It stands for a peer's kernels, which are with the
/// device, and freeing waits for those by itself.
bool allows_freeing(const FenceRef& use) {
  return use->done() || (use->worker().is_foreign && use->ticket() == 0);
}

Backend& backend_serving(Place place) {
  if (place.kind == Place::Kind::host) return cpu_backend();
  return backend_of({Device::gpu, place.device});
}

std::vector<Pool*>& pools() {
  static auto* const instance = new std::vector<Pool*>;
  return *instance;
}

}  // namespace

std::string name_of(Place place) {
  if (place.kind == Place::Kind::device) return concat("the memory of GPU ", place.device);
  return place.kind == Place::Kind::pinned ? "pinned host memory" : "host memory";
}

Pool::Pool(Place place, Backend& backend) : place_(place), backend_(backend) {}

Pool& Pool::of(Place place) {
  // Most threads keep to a pool or two.
  thread_local Pool* recent[3] = {};
  Pool*& guess = recent[static_cast<int>(place.kind)];
  if (guess != nullptr && guess->place_ == place) return *guess;

  Backend& backend = backend_serving(place);
  const auto lock = locked(Lock::pools);
  const auto found = std::ranges::find(pools(), place, &Pool::place_);
  guess = found != pools().end() ? *found : pools().emplace_back(new Pool(place, backend));
  return *guess;
}

std::vector<Pool*> Pool::all() {
  const auto lock = locked(Lock::pools);
  return pools();
}

// Powers of two for small blocks; sixteen sizes between powers for large ones.
size_t Pool::size_class(size_t bytes) {
  if (bytes <= kLargestSlabBlock) return std::bit_ceil(std::max(bytes, kBufferAlignment));
  const size_t step = std::bit_floor(bytes) / 16;
  return (bytes + step - 1) / step * step;
}

Block Pool::take(Buffer& holder, const Worker* first_user) {
  if (place_.kind != Place::Kind::host) Fork::check_gpu_usable();
  Block block = take_kept(holder, first_user);
  if (block.memory == nullptr) block = take_fresh(holder);
  if (cache_limit_ != kNoLimit) trim(cache_limit_);
  return block;
}

Block Pool::take_if_easy(Buffer& holder, const Worker* first_user, size_t margin) {
  if (cache_limit_ != kNoLimit) trim(cache_limit_);
  if (const Block block = take_kept(holder, first_user); block.memory != nullptr) return block;
  const size_t size = size_class(holder.bytes());
  {
    const auto lock = locked(Lock::pools);
    if (!fits_limit(freeable_ + size + margin)) return {};
  }
  void* const fresh = backend_.allocate(place_, bytes_to_allocate(size));
  if (fresh == nullptr) return {};
  count(Counter::driver_allocations);
  return adopt(static_cast<std::byte*>(fresh), holder);
}

/// It needs the lock.
bool Pool::fits_limit(size_t size) const { return usage_.active + size <= memory_limit_; }

Block Pool::take_fresh(Buffer& holder) {
  const size_t size = size_class(holder.bytes());
  const size_t limit = memory_limit_;
  const Usage before = usage();
  const size_t needed = before.active + size;
  if (needed + before.cached > limit) {
    await_kept_blocks();
    trim(limit - std::min(limit, needed));
  }
  if (usage().active + size <= limit) {
    std::byte* const fresh = allocate(bytes_to_allocate(size));
    const Block block = fresh != nullptr ? adopt(fresh, holder) : Block{};
    if (block.memory != nullptr) return block;
  }
  const size_t active = usage().active;
  fail<OutOfMemory>(
      "allocate", "Cannot allocate ", holder.bytes(), " bytes in ", name_of(place_), ", where ",
      active, " bytes are in use",
      active + size <= limit ? "." : concat(" and set_memory_limit allows ", limit, "."));
}

/// The block is empty if another thread has used up the room meanwhile.
Block Pool::adopt(std::byte* fresh, Buffer& holder) {
  const size_t size = size_class(holder.bytes());
  const auto lock = locked(Lock::pools);
  const bool fits = fits_limit(size);
  if (size <= kLargestSlabBlock) slabs_.insert(fresh);
  for (size_t at = fits ? size : 0; at < bytes_to_allocate(size); at += size)
    keep({fresh + at, size}, {});
  return fits ? hand_out(fresh, size, holder) : Block{};
}

/// It needs the lock.
void Pool::keep(Block block, Fences uses) {
  kept_[block.size].push_back({block.memory, std::move(uses)});
  usage_.cached += block.size;
  if (block.size > kLargestSlabBlock) freeable_ += block.size;
}

Block Pool::take_kept(Buffer& holder, const Worker* first_user) {
  const auto lock = locked(Lock::pools);
  const Block block = take_of_size(size_class(holder.bytes()), holder, first_user);
  return block.memory != nullptr ? block : take_larger(holder, first_user);
}

/// A GPU that holds far more than it ever needed meets ever new sizes, as in training on texts of
/// many lengths. It would keep a set of blocks for each, and ask the driver for all of them. It
/// needs the lock.
Block Pool::take_larger(Buffer& holder, const Worker* first_user) {
  const size_t wanted = size_class(holder.bytes());
  if (place_.kind != Place::Kind::device || wanted <= kLargestSlabBlock) return {};
  if (usage_.active + usage_.cached < most_active_ + std::max(most_active_ / 2, kLeastSurplus) ||
      kMostOversize * (most_active_ + wanted) > memory_limit_) {
    return {};
  }
  for (size_t size = size_class(wanted + 1); size <= kMostOversize * wanted;
       size = size_class(size + 1)) {
    const Block block = take_of_size(size, holder, first_user);
    if (block.memory == nullptr) continue;
    lent_[block.memory] = size;
    return block;
  }
  return {};
}

/// It needs the lock.
Block Pool::take_of_size(size_t size, Buffer& holder, const Worker* first_user) {
  const size_t wanted = size_class(holder.bytes());
  const auto found = kept_.find(size);
  if (found == kept_.end() || !fits_limit(wanted)) return {};
  std::vector<Kept>& blocks = found->second;
  for (auto block = blocks.end(); block != blocks.begin();) {
    if (!all_passed((--block)->uses, first_user)) continue;
    std::byte* memory = block->memory;
    if (all_passed(block->uses, nullptr)) backend_.released(place_, memory, size);
    blocks.erase(block);
    usage_.cached -= wanted;
    if (size > kLargestSlabBlock) freeable_ -= size;
    return hand_out(memory, wanted, holder);
  }
  return {};
}

std::byte* Pool::allocate(size_t size) {
  if (place_.kind == Place::Kind::host) {
    const Usage now = usage();
    if (now.cached > std::max(now.peak, now.active) + kHostCacheAllowance) trim();
  } else {
    if (place_.kind == Place::Kind::pinned && pinned_memory() + size > pinned_limit()) trim();
    count(Counter::driver_allocations);
  }
  void* memory = backend_.allocate(place_, size);
  if (memory == nullptr) {
    await_kept_blocks();
    free_kept([](const Kept&) { return true; });
    if (place_.kind == Place::Kind::device) {
      // Steps soon need a slab of each size again.
      free_idle_slabs(/*spared=*/1);
      poll_until([] { return frees_under_way == 0; });
    }
    memory = backend_.allocate(place_, size);
  }
  return static_cast<std::byte*>(memory);
}

// A kept block's uses are all with their devices, so this never waits for held work.
void Pool::await_kept_blocks() {
  std::vector<FenceRef> uses;
  {
    const auto lock = locked(Lock::pools);
    for (const auto& [size, blocks] : kept_) {
      for (const Kept& block : blocks)
        uses.insert(uses.end(), block.uses.begin(), block.uses.end());
    }
  }
  for (const FenceRef& use : uses) {
    if (use->submitted()) use->wait();
  }
}

/// It needs the lock.
Block Pool::hand_out(std::byte* memory, size_t size, Buffer& holder) {
  usage_.active += size;
  usage_.peak = std::max(usage_.peak, usage_.active);
  most_active_ = std::max(most_active_, usage_.active);
  if (free_entries_.empty()) {
    free_entries_.push_back(static_cast<uint32_t>(holders_.size()));
    holders_.push_back(nullptr);
  }
  const uint32_t entry = free_entries_.back();
  free_entries_.pop_back();
  holders_[entry] = &holder;
  return {memory, size, entry};
}

void Pool::set_holder(const Block& block, Buffer* holder) {
  const auto lock = locked(Lock::pools);
  holders_[block.entry] = holder;
}

void Pool::visit_holders(const std::function<void(Buffer&)>& visit) const {
  const auto lock = locked(Lock::pools);
  for (Buffer* holder : holders_) {
    if (holder != nullptr) visit(*holder);
  }
}

bool Pool::is_lost() const { return place_.kind != Place::Kind::host && Fork::lost_the_gpu(); }

void Pool::give_back(Block block, Fences uses) {
  if (is_lost()) return;
  if (all_passed(uses, nullptr)) {
    uses.clear();
    backend_.released(place_, block.memory, block.size);
  }
  const auto lock = locked(Lock::pools);
  usage_.active -= block.size;
  if (const auto lent = lent_.extract(block.memory)) {
    usage_.cached -= lent.mapped() - block.size;
    block.size = lent.mapped();
  }
  keep(block, std::move(uses));
  holders_[block.entry] = nullptr;
  free_entries_.push_back(block.entry);
}

void Pool::trim(size_t allowance) {
  free_kept([&](const Kept& block) { return freeable_ > allowance && !is_locked(block.memory); });
}

void Pool::clear() {
  free_kept([](const Kept&) { return true; });
  free_idle_slabs(/*spared=*/0);
  const auto lock = locked(Lock::pools);
  most_active_ = usage_.active;
}

void Pool::trim_unwanted() {
  free_kept([](Kept& block) { return std::exchange(block.is_unwanted, true); });
}

void Pool::trim_to_limit() {
  const size_t limit = cache_limit_;
  if (limit == kNoLimit) return;
  trim(limit);
  if (clearable_bytes() > limit) free_idle_slabs(/*spared=*/0);
}

void Pool::free_kept(const std::function<bool(Kept&)>& should_go) {
  if (is_lost()) return;
  std::vector<Block> unused;
  {
    const auto lock = locked(Lock::pools);
    // The largest go first, so that a trim costs few calls now and few allocations later.
    std::vector<size_t> sizes;
    for (const auto& [size, blocks] : kept_) {
      if (size > kLargestSlabBlock && !blocks.empty()) sizes.push_back(size);
    }
    std::ranges::sort(sizes, std::greater());
    for (const size_t size : sizes) {
      std::erase_if(kept_[size], [&](Kept& block) {
        if (!should_go(block) || !std::ranges::all_of(block.uses, allows_freeing)) return false;
        unused.push_back({block.memory, size});
        usage_.cached -= size;
        freeable_ -= size;
        return true;
      });
    }
    if (place_.kind == Place::Kind::device) frees_under_way += unused.size();
  }
  free(unused);
}

/// The slabs whose blocks are all among these kept ones. It needs the lock.
std::set<std::byte*> Pool::full_slabs(size_t size, const std::vector<Kept>& blocks,
                                      bool must_be_done) const {
  if (size > kLargestSlabBlock || blocks.size() * size < kSlabSize) return {};
  std::set<std::byte*> full;
  std::map<std::byte*, size_t> kept_bytes;
  for (const Kept& block : blocks) {
    if (must_be_done && !std::ranges::all_of(block.uses, allows_freeing)) continue;
    std::byte* const slab = *slabs_.lower_bound(block.memory);
    kept_bytes[slab] += size;
    if (kept_bytes[slab] == kSlabSize) full.insert(slab);
  }
  return full;
}

/// Frees the slabs that have no block in use, but for so many of each size.
void Pool::free_idle_slabs(size_t spared) {
  if (is_lost()) return;
  std::vector<Block> unused;
  {
    const auto lock = locked(Lock::pools);
    const auto slab_of = [&](const Kept& block) { return *slabs_.lower_bound(block.memory); };
    for (auto& [size, blocks] : kept_) {
      if (blocks.size() * size < (spared + 1) * kSlabSize) continue;
      std::set<std::byte*> idle = full_slabs(size, blocks, /*must_be_done=*/true);
      if (idle.size() <= spared) continue;
      idle.erase(idle.begin(), std::next(idle.begin(), static_cast<ptrdiff_t>(spared)));
      std::erase_if(blocks, [&](const Kept& block) { return idle.contains(slab_of(block)); });
      for (std::byte* const slab : idle) {
        slabs_.erase(slab);
        usage_.cached -= kSlabSize;
        unused.push_back({slab, kSlabSize});
      }
    }
    if (place_.kind == Place::Kind::device) frees_under_way += unused.size();
  }
  free(unused);
}

void Pool::free(const std::vector<Block>& blocks) {
  for (const Block& block : blocks) {
    if (place_.kind == Place::Kind::host) unlock_pages(block);
    backend_.free(place_, block.memory, block.size);
    if (place_.kind == Place::Kind::device) --frees_under_way;
  }
}

size_t Pool::set_memory_limit(size_t limit) { return memory_limit_.exchange(limit); }

size_t Pool::set_cache_limit(size_t limit) {
  const size_t earlier = cache_limit_.exchange(limit);
  trim_to_limit();
  return earlier;
}

Pool::Usage Pool::usage() const {
  const auto lock = locked(Lock::pools);
  return usage_;
}

void Pool::reset_peak() {
  const auto lock = locked(Lock::pools);
  usage_.peak = 0;
}

void Pool::note_peak() {
  const auto lock = locked(Lock::pools);
  usage_.peak = std::max(usage_.peak, usage_.active);
}

size_t Pool::clearable_bytes() const {
  const auto lock = locked(Lock::pools);
  size_t bytes = freeable_;
  for (const auto& [size, blocks] : kept_)
    bytes += full_slabs(size, blocks, /*must_be_done=*/false).size() * kSlabSize;
  return bytes;
}

}  // namespace mlx_like
