#include "mlx_like/runtime/pool.h"

#include <algorithm>
#include <bit>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/fork.h"
#include "mlx_like/runtime/worker.h"

namespace mlx_like {
namespace {

// Small blocks are cut from slabs, which are never freed, since a driver call costs up to 1 ms.
constexpr size_t kLargestSlabBlock = size_t{128} << 10;
constexpr size_t kSlabSize = size_t{1} << 20;
// The host has no out-of-memory error to prompt a trim, so its pool trims itself past this.
constexpr size_t kHostCacheAllowance = size_t{256} << 20;

/// Powers of two for small blocks; sixteen sizes between powers for large ones.
size_t size_class(size_t bytes) {
  if (bytes <= kLargestSlabBlock) return std::bit_ceil(std::max(bytes, kBufferAlignment));
  const size_t step = std::bit_floor(bytes) / 16;
  return (bytes + step - 1) / step * step;
}

/// A foreign stream's next point may never come. It stands for a peer's kernels, which are with the
/// device, and freeing waits for those by itself.
bool allows_freeing(const FenceRef& use) {
  return use->done() || (use->worker().is_foreign && use->ticket() == 0);
}

std::string name_of(Place place) {
  if (place.kind == Place::Kind::device) return concat("the memory of GPU ", place.device);
  return place.kind == Place::Kind::pinned ? "pinned host memory" : "host memory";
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

Block Pool::take(size_t bytes, const Worker* first_user) {
  if (place_.kind != Place::Kind::host) Fork::check_gpu_usable();
  const size_t size = size_class(bytes);
  if (std::byte* memory = take_kept(size, first_user)) return {memory, size};

  const size_t fresh = size <= kLargestSlabBlock ? kSlabSize : size;
  std::byte* memory = allocate(fresh);
  const auto lock = locked(Lock::pools);
  if (memory == nullptr) {
    fail<OutOfMemory>("allocate", "Cannot allocate ", bytes, " bytes in ", name_of(place_),
                      ", where ", usage_.active, " bytes are in use.");
  }
  for (size_t at = size; at < fresh; at += size) kept_[size].push_back({memory + at, {}});
  usage_.cached += fresh - size;
  note_taken(size);
  return {memory, size};
}

std::byte* Pool::take_kept(size_t size, const Worker* first_user) {
  const auto lock = locked(Lock::pools);
  const auto found = kept_.find(size);
  if (found == kept_.end()) return nullptr;
  std::vector<Kept>& blocks = found->second;
  for (auto block = blocks.end(); block != blocks.begin();) {
    if (!all_passed((--block)->uses, first_user)) continue;
    std::byte* memory = block->memory;
    if (all_passed(block->uses, nullptr)) backend_.released(place_, memory, size);
    blocks.erase(block);
    usage_.cached -= size;
    note_taken(size);
    return memory;
  }
  return nullptr;
}

std::byte* Pool::allocate(size_t size) {
  if (place_.kind == Place::Kind::host) {
    const Usage now = usage();
    if (now.cached > now.peak + kHostCacheAllowance) trim();
  } else {
    count(Counter::driver_allocations);
  }
  void* memory = backend_.allocate(place_, size);
  if (memory == nullptr) {
    await_kept_blocks();
    trim();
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

void Pool::note_taken(size_t size) {
  usage_.active += size;
  usage_.peak = std::max(usage_.peak, usage_.active);
}

bool Pool::is_lost() const { return place_.kind != Place::Kind::host && Fork::lost_the_gpu(); }

void Pool::give_back(Block block, Fences uses) {
  if (is_lost()) return;
  if (all_passed(uses, nullptr)) {
    uses.clear();
    backend_.released(place_, block.memory, block.size);
  }
  const auto lock = locked(Lock::pools);
  kept_[block.size].push_back({block.memory, std::move(uses)});
  usage_.active -= block.size;
  usage_.cached += block.size;
}

void Pool::trim() {
  if (is_lost()) return;
  std::vector<Block> unused;
  {
    const auto lock = locked(Lock::pools);
    for (auto& entry : kept_) {
      const size_t size = entry.first;
      if (size <= kLargestSlabBlock) continue;
      std::erase_if(entry.second, [&](const Kept& block) {
        if (!std::ranges::all_of(block.uses, allows_freeing)) return false;
        unused.push_back({block.memory, size});
        usage_.cached -= size;
        return true;
      });
    }
  }
  for (const Block& block : unused) backend_.free(place_, block.memory, block.size);
}

Pool::Usage Pool::usage() const {
  const auto lock = locked(Lock::pools);
  return usage_;
}

void Pool::reset_peak() {
  const auto lock = locked(Lock::pools);
  usage_.peak = usage_.active;
}

}  // namespace mlx_like
