#include "mlx_like/runtime/transfer.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/worker.h"

namespace mlx_like {
namespace {

constexpr size_t kChunkBytes = size_t{4} << 20;

/// A pinned block through which one chunk at a time passes.
struct Stage {
  Stage(Task& task, size_t bytes) : buffer({Place::Kind::pinned}, bytes) {
    buffer.written_by(task);
  }

  /// The memory, once the copy that last used it is done.
  std::byte* idle_memory() {
    buffer.allocate(nullptr);
    if (copied) copied->wait();
    return buffer.memory();
  }

  Buffer buffer;
  std::shared_ptr<Marker> copied;
};

class Transfer : public Task {
 public:
  Transfer(Worker& lane, BufferRef source, size_t offset, BufferRef target)
      : Task(lane), source_(std::move(source)), offset_(offset), target_(std::move(target)) {
    source_->read_by(*this);
    target_->written_by(*this);
  }

  std::string describe() const override {
    return concat(source_->on_host() ? "an upload of " : "a download of ", target_->bytes(),
                  " bytes");
  }

  void run(const Run& run) override {
    if (source_->failure()) {
      target_->spoil(source_->failure());
    } else {
      target_->allocate(nullptr);
      copy(run.queue, target_->memory(), source_->memory() + offset_, target_->bytes());
      count(Counter::bytes_copied, target_->bytes());
    }
    run.signal();
  }

  void spoil(const FailureRef& failure) override { target_->spoil(failure); }

 private:
  void copy(Queue& queue, std::byte* to, const std::byte* from, size_t bytes) {
    if (source_->place().kind == Place::Kind::host) {
      upload_in_chunks(queue, to, from, bytes);
    } else if (target_->place().kind == Place::Kind::host) {
      download_in_chunks(queue, to, from, bytes);
    } else {
      queue.copy(to, from, bytes);
    }
  }

  // With two stages, the host copies one chunk while the GPU copies another.

  void upload_in_chunks(Queue& queue, std::byte* to, const std::byte* from, size_t bytes) {
    Stage stages[2] = {{*this, std::min(bytes, kChunkBytes)}, {*this, kChunkBytes}};
    for (size_t at = 0; at < bytes; at += kChunkBytes) {
      Stage& stage = stages[at / kChunkBytes % 2];
      const size_t size = std::min(kChunkBytes, bytes - at);
      std::memcpy(stage.idle_memory(), from + at, size);
      queue.copy(to + at, stage.buffer.memory(), size);
      if (at + 2 * kChunkBytes < bytes) stage.copied = queue.mark();
    }
  }

  void download_in_chunks(Queue& queue, std::byte* to, const std::byte* from, size_t bytes) {
    Stage stages[2] = {{*this, kChunkBytes}, {*this, kChunkBytes}};
    const auto fetch = [&](size_t at) {
      Stage& stage = stages[at / kChunkBytes % 2];
      queue.copy(stage.idle_memory(), from + at, std::min(kChunkBytes, bytes - at));
      stage.copied = queue.mark();
    };
    fetch(0);
    for (size_t at = 0; at < bytes; at += kChunkBytes) {
      if (at + kChunkBytes < bytes) fetch(at + kChunkBytes);
      std::memcpy(to + at, stages[at / kChunkBytes % 2].idle_memory(),
                  std::min(kChunkBytes, bytes - at));
    }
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
Lane& lane_for(const Buffer& source, int gpu) {
  static auto* const lanes = new std::deque<Lane>;
  const FenceRef& ready = source.ready();
  const bool waits = ready && ready->worker().on_gpu() && !ready->done();
  const Worker* producer = waits ? &ready->worker() : nullptr;
  Lane* idle = nullptr;
  for (Lane& lane : *lanes) {
    if (lane.worker->device.index != gpu || lane.uploads != source.on_host()) continue;
    if (lane.producer == producer) return lane;
    const auto is_pending = [](const FenceRef& fence) { return !fence->settled(); };
    if (idle == nullptr && std::ranges::none_of(lane.pending, is_pending)) idle = &lane;
  }
  if (idle == nullptr) {
    idle = &lanes->emplace_back(&Worker::create_internal({Device::gpu, gpu}), source.on_host());
  }
  idle->producer = producer;
  return *idle;
}

BufferRef transfer(const BufferRef& source, size_t offset, size_t bytes, Place place, int gpu) {
  auto target = std::make_shared<Buffer>(place, bytes);
  Lane& lane = lane_for(*source, gpu);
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
  const Place place{bytes <= kMaxPinnedBytes ? Place::Kind::pinned : Place::Kind::host};
  return transfer(source, offset, bytes, place, source->place().device);
}

}  // namespace mlx_like
