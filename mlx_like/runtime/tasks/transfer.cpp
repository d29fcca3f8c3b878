#include "mlx_like/runtime/tasks/transfer.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/memory/pinning.h"
#include "mlx_like/runtime/memory/staging.h"
#include "mlx_like/runtime/spill/pager.h"
#include "mlx_like/runtime/spill/pressure.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

class Transfer : public Task {
 public:
  Transfer(Worker& lane, BufferRef source, size_t offset, BufferRef target)
      : Task(lane), source_(std::move(source)), offset_(offset), target_(std::move(target)) {
    source_->read_by(*this);
    target_->written_by(*this);
    if (!source_->on_host()) return;
    target_->spill_state().source = source_;
    target_->spill_state().source_writer = source_->ready();
  }

  std::string describe() const override {
    const char* const kind = source_->on_host()   ? "an upload"
                             : target_->on_host() ? "a download"
                                                  : "a peer copy";
    return concat(kind, " of ", target_->bytes(), " bytes");
  }

  void run(const Run& run) override {
    if (source_->failure()) {
      target_->spoil(source_->failure());
    } else if (find_room(run.memory)) {
      Pager* const pager = run.memory.pager();
      SmallVector<Buffer*, 2> used;
      if (!target_->on_host()) used.push_back(target_.get());
      if (pager != nullptr && !source_->on_host() && pager->provide_if_easy(*source_))
        used.push_back(source_.get());
      copy(run.queue, is_spilled(*source_) ? backing_of_source() : *source_);
      if (pager != nullptr) pager->note_launched(used);
    }
    run.signal();
  }

  void spoil(const FailureRef& failure) override { target_->spoil(failure); }

 private:
  /// False if the value stays on the host, from where the step that needs it will fetch it.
  bool find_room(MemoryAccess& memory) {
    Buffer* const target = target_.get();
    if (memory.pager() == nullptr || target->on_host()) {
      try {
        target->allocate(nullptr);
        return true;
      } catch (const OutOfMemory&) {
        if (target->on_host() || memory.ask_for_pager() == nullptr) throw;
      }
    }
    if (memory.pager()->provide_if_easy(*target)) return true;
    if (Pager::leave_on_host(*target)) return false;
    memory.pager()->provide({&target, 1});
    return true;
  }

  const Buffer& backing_of_source() {
    const SpillState& spill_state = source_->spill_state();
    spill_state.moved.wait();
    spill_state.backing->wait();
    const auto lock = locked(Lock::scheduling);
    spill_state.backing->note_use(fence());
    return *spill_state.backing;
  }

  void copy(Queue& queue, const Buffer& source) {
    std::byte* const to = target_->memory();
    const std::byte* const from = source.memory() + offset_;
    const size_t bytes = target_->bytes();
    if (source.on_host() && target_->on_host()) {
      std::memcpy(to, from, bytes);
      return;
    }
    if (!source.on_host() && !target_->on_host()) {
      queue.copy_from_peer(to, from, source.place().device, bytes);
    } else if (prepare_for_copy(source.on_host() ? source : *target_, /*will_return=*/false)) {
      queue.copy(to, from, bytes);
    } else if (source.on_host()) {
      Staging(*this, bytes).upload(queue, to, from, bytes);
    } else {
      Staging(*this, bytes).download(queue, to, from, bytes);
    }
    count(Counter::bytes_copied, bytes);
  }

  BufferRef source_;
  size_t offset_;
  BufferRef target_;
};

/// An internal stream for copies of one GPU in one direction.
struct Lane {
  Worker* worker;
  bool uploads;
  /// The GPU stream that its copies wait for on the device, or null if they wait for none.
  const Worker* producer = nullptr;
  std::deque<FenceRef> pending = {};
};

/// A copy that must wait on the device for its producer shares a lane only with that producer's
/// other copies, so it stands in nobody else's way. An idle lane serves anyone.
Lane& lane_for(const Buffer& source, int gpu, bool uploads) {
  static auto* const lanes = new std::deque<Lane>;
  const FenceRef& ready = source.ready();
  const bool waits = ready && ready->worker().on_gpu() && !ready->done();
  const Worker* producer = waits ? &ready->worker() : nullptr;
  Lane* idle = nullptr;
  for (Lane& lane : *lanes) {
    if (lane.worker->device.index != gpu || lane.uploads != uploads) continue;
    if (lane.producer == producer) return lane;
    const auto is_pending = [](const FenceRef& fence) { return !fence->settled(); };
    if (idle == nullptr && std::ranges::none_of(lane.pending, is_pending)) idle = &lane;
  }
  if (idle == nullptr) {
    idle = &lanes->emplace_back(&Worker::create_internal({Device::gpu, gpu}), uploads);
  }
  idle->producer = producer;
  return *idle;
}

BufferRef transfer(const BufferRef& source, size_t offset, size_t bytes, Place place, int gpu) {
  auto target = std::make_shared<Buffer>(place, bytes);
  Lane& lane = lane_for(*source, gpu, !target->on_host());
  Task* task = new Transfer(*lane.worker, source, offset, target);
  while (!lane.pending.empty() && lane.pending.front()->settled()) lane.pending.pop_front();
  lane.pending.push_back(task->fence());
  const auto enter = [task] { task->worker().push(std::unique_ptr<Task>(task)); };
  if (const FenceRef& ready = source->ready()) {
    task->fence()->set_origin(ready);
    ready->when_submitted(enter);
  } else {
    enter();
  }
  return target;
}

}  // namespace

BufferRef upload(const BufferRef& source, Device gpu) {
  return transfer(source, 0, source->bytes(), place_of(gpu), gpu.index);
}

BufferRef download(const BufferRef& source, size_t offset, size_t bytes) {
  return transfer(source, offset, bytes, place_for_crossing(bytes), source->place().device);
}

}  // namespace mlx_like
