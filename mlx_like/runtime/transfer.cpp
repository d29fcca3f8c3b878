#include "mlx_like/runtime/transfer.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <tuple>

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

  void run(Queue& queue, uint64_t signal) override {
    if (source_->failure()) {
      target_->spoil(source_->failure());
    } else {
      target_->allocate(nullptr);
      copy(queue, target_->memory(), source_->memory() + offset_, target_->bytes());
      count(Counter::bytes_copied, target_->bytes());
    }
    queue.signal(signal);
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

/// A GPU has a lane for each direction. A copy that must wait on the device for its producer takes
/// a lane of that producer's own, where it stands in nobody else's way.
Worker& lane_for(const Buffer& source, int gpu) {
  static auto* const lanes = new std::map<std::tuple<int, bool, const Worker*>, Worker*>;
  const FenceRef& ready = source.ready();
  const bool waits = ready && ready->worker().on_gpu() && !ready->done();
  Worker*& lane = (*lanes)[{gpu, source.on_host(), waits ? &ready->worker() : nullptr}];
  if (lane == nullptr) lane = &Worker::create({Device::gpu, gpu}, Worker::Kind::internal);
  return *lane;
}

BufferRef transfer(const BufferRef& source, size_t offset, size_t bytes, Place place, int gpu) {
  auto target = std::make_shared<Buffer>(place, bytes);
  Worker& lane = lane_for(*source, gpu);
  Task* task = new Transfer(lane, source, offset, target);
  const auto enter = [&lane, task] { lane.push(std::unique_ptr<Task>(task)); };
  if (source->ready()) {
    source->ready()->when_submitted(enter);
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
