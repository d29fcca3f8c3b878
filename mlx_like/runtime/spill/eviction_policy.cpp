#include "mlx_like/runtime/spill/eviction_policy.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <vector>

#include "mlx_like/runtime/memory/spill_state.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

/// The distance of a value for which no use is in sight.
constexpr uint64_t kNever = uint64_t{1} << 62;
/// Of each stream's queue, so many uses are read.
constexpr size_t kMaxQueuedUses = 8192;
/// A value's memory is free only once its last use has run. Sparing the most recent uses, up to
/// this fraction of the memory, lets a copy start so far ahead of the step that needs it.
constexpr size_t kWindowsInMemory = 32;
/// Values that are smaller than the wanted block by this factor are the last resort.
constexpr size_t kNegligibleRatio = 64;

/// Only the thread that has the pager uses it.
uint64_t now = 1;

struct Candidate {
  std::weak_ptr<Buffer> buffer;
  size_t size;
  uint64_t distance;
  uint64_t last_use;
};

/// Among more values than this, one search picks many victims, up to a window's worth of bytes.
constexpr size_t kManyValues = 1024;

/// The victims that are left of the last search for a block of this size. The best is last.
std::vector<Candidate>& shortlist_for(const Pool& pool, size_t size) {
  static auto* const lists = new std::map<std::pair<const Pool*, size_t>, std::vector<Candidate>>;
  return (*lists)[{&pool, size}];
}

uint64_t last_use_of(const Buffer& buffer) {
  return buffer.known_spill_state() != nullptr ? buffer.known_spill_state()->last_use : 0;
}

/// Among values that are needed about as late as any, a block of the same size saves freeing and
/// allocating, and the smallest larger one spills no more than it must.
auto merit_among(const std::vector<Candidate>& candidates, size_t size) {
  const auto counts = [size](const Candidate& c) { return c.size >= size / kNegligibleRatio; };
  uint64_t furthest = 0;
  for (const Candidate& candidate : candidates) {
    if (counts(candidate)) furthest = std::max(furthest, candidate.distance);
  }
  return [=](const Candidate& c) {
    const size_t fit = c.size >= size ? SIZE_MAX - c.size : 0;
    return std::tuple(counts(c), c.distance >= furthest / 2, fit, c.distance);
  };
}

std::vector<Candidate> best_few(std::vector<Candidate> candidates, size_t size, uint64_t window) {
  const auto merit = merit_among(candidates, size);
  std::ranges::make_heap(candidates, {}, merit);
  auto first = candidates.end();
  for (uint64_t bytes = 0; bytes <= window && first != candidates.begin(); bytes += first->size)
    std::ranges::pop_heap(candidates.begin(), first--, {}, merit);
  return {first, candidates.end()};
}

}  // namespace

void EvictionPolicy::expect(std::span<Buffer* const> buffers) {
  horizon_ = std::max(horizon_, now);
  for (const Buffer* buffer : buffers) horizon_ += buffer->bytes();
  for (const Buffer* buffer : buffers) uses_[buffer].push_back(horizon_);
}

void EvictionPolicy::pass(std::span<Buffer* const> buffers) {
  for (const Buffer* buffer : buffers) now += buffer->bytes();
  for (Buffer* buffer : buffers) {
    SpillState& spill_state = buffer->spill_state();
    const uint64_t gap = spill_state.last_use == 0 ? 0 : now - spill_state.last_use;
    spill_state.period = std::max(gap, spill_state.period - spill_state.period / 16);
    spill_state.last_use = now;
  }
}

/// Other streams may run at once, so their work is counted from now.
void EvictionPolicy::read_queues() {
  has_read_queues_ = true;
  horizon_ = std::max(horizon_, now);
  for (const std::shared_ptr<Worker>& worker : Worker::all()) {
    if (worker->device != task_.worker().device) continue;
    uint64_t of_another = now;
    uint64_t& time = worker.get() == &task_.worker() ? horizon_ : of_another;
    size_t read = 0;
    worker->visit_tasks(0, [&](const Task& task) {
      if (&task == &task_) return true;
      for (const BufferRef& buffer : task.buffers()) {
        if (!buffer->on_host()) uses_[buffer.get()].push_back(time += buffer->bytes());
      }
      return (read += task.buffers().size()) < kMaxQueuedUses;
    });
  }
}

uint64_t EvictionPolicy::distance_of(const Buffer& buffer, uint64_t window) const {
  static const SpillState kUnused;
  const SpillState& past = buffer.known_spill_state() ? *buffer.known_spill_state() : kUnused;
  const uint64_t idle = now - past.last_use;
  uint64_t distance = kNever + idle;
  if (const auto known = uses_.find(&buffer); known != uses_.end()) {
    for (const uint64_t use : known->second) {
      if (use > now) distance = std::min(distance, use - now);
    }
  }
  if (distance >= kNever && idle < 2 * past.period) {
    distance = std::max({past.last_use + past.period, horizon_, now}) - now;
  }
  if (past.is_volatile && !past.backing && distance < kNever) distance /= 2;
  return past.last_use != 0 && idle <= window ? std::min(distance, window) : distance;
}

BufferRef EvictionPolicy::choose(Pool& pool, size_t size, std::span<Buffer* const> busy) {
  const uint64_t window = pool.usage().active / kWindowsInMemory;
  const auto may_go = [&](const Buffer& buffer) {
    return buffer.is_movable() && std::ranges::find(busy, &buffer) == busy.end();
  };
  std::vector<Candidate>& shortlist = shortlist_for(pool, size);
  for (; !shortlist.empty(); shortlist.pop_back()) {
    const Candidate& listed = shortlist.back();
    BufferRef buffer = listed.buffer.lock();
    if (buffer && buffer->memory() != nullptr && may_go(*buffer) &&
        last_use_of(*buffer) == listed.last_use &&
        distance_of(*buffer, window) >= listed.distance / 2) {
      return buffer;
    }
  }
  if (!has_read_queues_) read_queues();
  while (true) {
    std::vector<Candidate> candidates;
    pool.visit_holders([&](Buffer& buffer) {
      if (!may_go(buffer)) return;
      candidates.push_back({buffer.weak_from_this(), Pool::size_class(buffer.bytes()),
                            distance_of(buffer, window), last_use_of(buffer)});
    });
    if (candidates.empty()) return nullptr;
    if (candidates.size() > kManyValues) shortlist = best_few(candidates, size, window);
    const auto best = std::ranges::max_element(candidates, {}, merit_among(candidates, size));
    // It is null if another thread is destroying it.
    if (BufferRef victim = best->buffer.lock()) return victim;
  }
}

}  // namespace mlx_like
