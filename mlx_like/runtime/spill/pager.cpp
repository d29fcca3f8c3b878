#include "mlx_like/runtime/spill/pager.h"

#include <algorithm>
#include <cstdio>
#include <map>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/spill/pressure.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

/// A returning value takes new memory only if that leaves this fraction of the limit for results.
/// Else it would soon be spilled for a block of another size, which costs a free.
constexpr size_t kMarginsInLimit = 256;

size_t size_of_blocks(std::span<Buffer* const> buffers) {
  size_t size = 0;
  for (const Buffer* buffer : buffers) size += Pool::size_class(buffer->bytes());
  return size;
}

size_t total_memory_of(const Worker& worker) {
  static auto* const known = new std::map<int, size_t>;
  size_t& bytes = (*known)[worker.device.index];
  if (bytes == 0) {
    bytes = std::get<int64_t>(worker.backend().device_info(worker.device.index).at("total_memory"));
  }
  return bytes;
}

void mark_spilled(Buffer& buffer) {
  static bool has_warned = false;
  if (!std::exchange(has_warned, true)) {
    std::fprintf(stderr,
                 "[memory] GPU %d is out of room, so arrays spill to the host, which is slow. "
                 "set_spilling can make this an error instead.\n",
                 buffer.place().device);
  }
  buffer.spill_state().set_spilled(Pool::size_class(buffer.bytes()));
  count(Counter::bytes_spilled, buffer.bytes());
}

/// Returning values trade blocks among themselves, and so never prompt the pool to free what it
/// keeps in vain. That is done whenever they have all come back twice.
void count_restored(const Buffer& buffer, Pool& pool) {
  static size_t since_trim = 0;
  count(Counter::bytes_restored, buffer.bytes());
  since_trim += buffer.bytes();
  if (since_trim < 2 * spilled_bytes()) return;
  since_trim = 0;
  pool.trim_unwanted();
}

}  // namespace

Pager::Pager(Task& task, Queue& queue, std::vector<std::shared_ptr<Marker>>& markers)
    : task_(task),
      queue_(queue),
      pool_(Pool::of(place_of(task.worker().device))),
      eviction_(task),
      copier_(task, queue, markers) {}

Pager::~Pager() {
  for (const Spare& spare : spares_) {
    Fences fences;
    for (const Moment& use : spare.uses) fences.push_back(use.task);
    pool_.give_back(spare.block, std::move(fences));
  }
}

void Pager::provide(std::span<Buffer* const> buffers) {
  if (size_of_blocks(buffers) > std::min(pool_.memory_limit(), total_memory_of(task_.worker())))
    refuse(buffers);
  for (Buffer* buffer : buffers) {
    while (!provide_without_spilling(*buffer)) make_room(*buffer, buffers);
  }
}

bool Pager::provide_if_easy(Buffer& buffer) {
  return !is_spilled(buffer) && provide_without_spilling(buffer);
}

bool Pager::provide_without_spilling(Buffer& buffer) {
  if (buffer.memory() == nullptr)
    return take_spare(buffer) || take_from_pool(buffer, /*may_trim=*/false);
  if (const SpillState* spill_state = buffer.known_spill_state())
    spill_state->moved.precede(queue_);
  return true;
}

bool Pager::take_spare(Buffer& buffer) {
  const auto found = std::ranges::find(spares_, Pool::size_class(buffer.bytes()),
                                       [](const Spare& spare) { return spare.block.size; });
  // The limit may have been lowered.
  if (found == spares_.end() || pool_.usage().active > pool_.memory_limit()) return false;
  Spare spare = std::move(*found);
  spares_.erase(found);
  fill(buffer, std::move(spare));
  return true;
}

bool Pager::take_from_pool(Buffer& buffer, bool may_trim) {
  // A returning value is written by a copy queue, which does not follow the task's own.
  const bool returns = is_spilled(buffer);
  const Worker* const first_user = returns ? nullptr : &task_.worker();
  const size_t limit = pool_.memory_limit();
  const size_t margin = returns && limit != Pool::kNoLimit ? limit / kMarginsInLimit : 0;
  Block block;
  try {
    block =
        may_trim ? pool_.take(buffer, first_user) : pool_.take_if_easy(buffer, first_user, margin);
  } catch (const OutOfMemory&) {
    return false;
  }
  if (block.memory != nullptr) fill(buffer, {block, {}});
  return block.memory != nullptr;
}

void Pager::fill(Buffer& buffer, Spare memory) {
  buffer.attach(memory.block);
  if (!is_spilled(buffer)) {
    buffer.spill_state().uses = memory.uses;
    for (const Moment& use : memory.uses) use.precede(queue_);
    return note_use(buffer);
  }
  try {
    copier_.restore(buffer, memory.uses);
  } catch (...) {
    memory.uses.push_back({task_.fence(), {}});
    spares_.push_back({buffer.detach(), std::move(memory.uses)});
    throw;
  }
  buffer.spill_state().set_spilled(0);
  count_restored(buffer, pool_);
}

/// Does the next thing that brings a block for the buffer nearer, or gives it one.
void Pager::make_room(Buffer& buffer, std::span<Buffer* const> busy) {
  const size_t size = Pool::size_class(buffer.bytes());
  const auto choose = [&] {
    return is_spilling_allowed() ? eviction_.choose(pool_, size, busy) : nullptr;
  };
  // Trading blocks keeps the thread ahead of the GPU, where freeing would wait for it.
  if (is_spilled(buffer) && pool_.usage().active <= pool_.memory_limit()) {
    const BufferRef victim = choose();
    if (victim && Pool::size_class(victim->bytes()) == size) return spill(*victim);
  }
  if (!spares_.empty()) return release_spares();
  const auto fits = [&] { return pool_.usage().active + size <= pool_.memory_limit(); };
  if (fits() && take_from_pool(buffer, /*may_trim=*/true)) return;
  if (const BufferRef victim = choose()) return spill(*victim);
  // Another thread may just have dropped the last value that could be spilled.
  if (!take_from_pool(buffer, /*may_trim=*/true)) refuse(busy);
}

void Pager::spill(Buffer& victim) {
  copier_.save(victim);
  {
    // Whoever is about to export it sets that under this lock.
    const auto lock = locked(Lock::scheduling);
    if (!victim.is_movable()) return;
  }
  discard(victim);
  mark_spilled(victim);
}

void Pager::discard(Buffer& buffer) {
  if (buffer.memory() == nullptr) return;
  spares_.push_back({buffer.detach(), std::exchange(buffer.spill_state().uses, {})});
}

bool Pager::leave_on_host(Buffer& target) {
  if (!is_spilling_allowed() || !SpillCopier::adopt_source(target) || !target.is_movable())
    return false;
  mark_spilled(target);
  return true;
}

void Pager::release_spares() {
  for (; !spares_.empty(); spares_.pop_back()) {
    for (const Moment& use : spares_.back().uses) use.wait();
    pool_.give_back(spares_.back().block, {});
  }
}

void Pager::note_launched(std::span<Buffer* const> buffers) {
  now_ = copier_.mark();
  for (Buffer* buffer : buffers) note_use(*buffer);
  EvictionPolicy::pass(buffers);
}

void Pager::note_use(Buffer& buffer) {
  if (now_.marker.expired()) now_ = copier_.mark();
  Moments& uses = buffer.spill_state().uses;
  Moments later = {now_};
  for (const Moment& use : uses) {
    if (&use.task->worker() != &task_.worker() && !use.task->done()) later.push_back(use);
  }
  uses = std::move(later);
}

void Pager::refuse(std::span<Buffer* const> buffers) const {
  // As when the pool itself refuses, nothing stays cached that could be freed.
  pool_.trim();
  const size_t limit = pool_.memory_limit();
  const size_t needed = size_of_blocks(buffers);
  size_t largest = 0;
  for (const Buffer* buffer : buffers) largest = std::max(largest, buffer->bytes());
  size_t fixed = 0;
  pool_.visit_holders([&](const Buffer& holder) {
    if (!holder.is_movable()) fixed += Pool::size_class(holder.bytes());
  });
  fail<OutOfMemory>("allocate", "Cannot allocate ", largest, " bytes in ", name_of(pool_.place()),
                    " for a step that needs ", needed, " bytes at once, where ",
                    pool_.usage().active, " bytes are in use",
                    fixed == 0 ? "" : concat(", ", fixed, " of them exported or kept on the GPU"),
                    limit == Pool::kNoLimit ? "" : concat(", and set_memory_limit allows ", limit),
                    is_spilling_allowed() ? "." : ". Spilling is off.");
}

}  // namespace mlx_like
