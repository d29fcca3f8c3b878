#include "mlx_like/runtime/spill/spill_copier.h"

#include <map>

#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/memory/pinning.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

struct CopyQueue {
  std::unique_ptr<Queue> queue;
  Moment last_copy;
};

/// By GPU and direction. Only the thread that has the pager uses them.
std::map<std::pair<int, int>, CopyQueue>& copy_queues() {
  static auto* const queues = new std::map<std::pair<int, int>, CopyQueue>;
  return *queues;
}

/// A user's thread may be the one that pages, and must be left as it was.
class Entered {
 public:
  explicit Entered(Queue& queue) : queue_(queue) { queue.enter(); }
  ~Entered() { queue_.leave(); }
  Entered(const Entered&) = delete;
  Entered& operator=(const Entered&) = delete;

 private:
  Queue& queue_;
};

/// A large backing is locked where it lies, which leaves it pageable if the limit is reached.
BufferRef make_backing(size_t bytes) {
  const Place place = bytes < kMinLockedBytes ? place_for_crossing(bytes) : Place{};
  auto backing = std::make_shared<Buffer>(place, bytes);
  backing->allocate(nullptr);
  return backing;
}

}  // namespace

Moment SpillCopier::mark(Queue& queue) {
  return {task_.fence(), markers_.emplace_back(queue.mark())};
}

template <class Copy>
void SpillCopier::move(Buffer& buffer, Buffer& backing, Direction direction, const Copy& copy) {
  const int gpu = buffer.place().device;
  CopyQueue& lane = copy_queues()[{gpu, direction}];
  if (!lane.queue) lane.queue = task_.worker().backend().make_queue(gpu, {});
  {
    const auto lock = locked(Lock::scheduling);
    backing.note_use(task_.fence());
  }
  const bool is_direct = prepare_for_copy(backing, /*will_return=*/true);
  {
    const Entered entered(*lane.queue);
    copy(*lane.queue, is_direct);
    lane.last_copy = mark(*lane.queue);
  }
  lane.last_copy.precede(queue_);
  buffer.spill_state().moved = lane.last_copy;
  buffer.spill_state().uses = {lane.last_copy};
  count(Counter::bytes_copied, buffer.bytes());
}

bool SpillCopier::adopt_source(Buffer& buffer) {
  SpillState& spill_state = buffer.spill_state();
  BufferRef source = std::exchange(spill_state.source, {}).lock();
  const FenceRef writer = std::move(spill_state.source_writer);
  if (!source) return false;
  const auto lock = locked(Lock::scheduling);
  if (source->is_shared() || source->ready() != writer) return false;
  source->set_kept();
  spill_state.backing = std::move(source);
  return true;
}

void SpillCopier::save(Buffer& buffer) {
  SpillState& spill_state = buffer.spill_state();
  // Whoever shares a source may write to it.
  if (spill_state.backing ? !spill_state.backing->is_shared() : adopt_source(buffer)) return;
  BufferRef backing = make_backing(buffer.bytes());
  move(buffer, *backing, kOut, [&](Queue& queue, bool is_direct) {
    for (const Moment& use : spill_state.uses) use.precede(queue);
    if (is_direct) return queue.copy(backing->memory(), buffer.memory(), buffer.bytes());
    staging_.download(queue, backing->memory(), buffer.memory(), buffer.bytes());
  });
  spill_state.backing = std::move(backing);
}

void SpillCopier::restore(Buffer& buffer, const Moments& earlier_uses) {
  const SpillState& spill_state = buffer.spill_state();
  Buffer& backing = *spill_state.backing;
  backing.wait();
  move(buffer, backing, kIn, [&](Queue& queue, bool is_direct) {
    spill_state.moved.precede(queue);
    for (const Moment& use : earlier_uses) use.precede(queue);
    if (is_direct) return queue.copy(buffer.memory(), backing.memory(), buffer.bytes());
    staging_.upload(queue, buffer.memory(), backing.memory(), buffer.bytes());
  });
}

void SpillCopier::wait_for_all() {
  for (const auto& [key, lane] : copy_queues()) lane.last_copy.wait();
}

}  // namespace mlx_like
