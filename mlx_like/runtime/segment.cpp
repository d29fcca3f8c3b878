#include "mlx_like/runtime/segment.h"

#include "mlx_like/runtime/counters.h"

namespace mlx_like {
namespace {

/// Memory on a task's device that goes back to the pool behind that task's fence.
struct Lease {
  Lease(Task& task, size_t bytes) : buffer(place_of(task.worker().device()), bytes) {
    if (bytes == 0) return;
    buffer.written_by(task);
    buffer.allocate(&task.worker());
  }

  Buffer buffer;
};

}  // namespace

SegmentTask::SegmentTask(std::shared_ptr<const Segment> segment,
                         std::shared_ptr<const std::vector<int64_t>> params)
    : Task(*segment->worker), segment_(std::move(segment)), params_(std::move(params)) {
  buffers_.reserve(segment_->uses.size());
}

void SegmentTask::bind(const BufferRef& buffer) {
  if (segment_->uses[buffers_.size()] == Use::read) {
    buffer->read_by(*this);
  } else {
    buffer->written_by(*this);
  }
  buffers_.push_back(buffer);
}

void SegmentTask::run(Queue& queue, uint64_t signal) {
  const Segment& segment = *segment_;
  const bool sound = allocate_outputs();
  const Lease arena(*this, (*params_)[segment.arena_bytes]);

  SmallVector<std::byte*, 16> addresses;
  addresses.reserve(buffers_.size() + segment.arena_offsets.size());
  for (const BufferRef& buffer : buffers_) addresses.push_back(buffer->memory());
  for (const Param offset : segment.arena_offsets) {
    addresses.push_back(arena.buffer.memory() + (*params_)[offset]);
  }
  const Arguments arguments{params_->data(), params_->size(), addresses.data(), addresses.size()};

  if (sound) {
    if (!segment.executable) segment.executable = prepare(segment.steps);
    launch(queue, *segment.executable, arguments, signal);
    count(Counter::kernels, segment.steps.size());
  } else {
    run_around_failures(queue, arguments);
    queue.signal(signal);
  }
}

void SegmentTask::spoil(const FailureRef& failure) {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (segment_->uses[i] != Use::read) buffers_[i]->spoil(failure);
  }
}

/// False if any buffer, read or written, has failed.
bool SegmentTask::allocate_outputs() {
  bool sound = true;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    Buffer& buffer = *buffers_[i];
    const Use use = segment_->uses[i];
    if (use != Use::read && buffer.memory() == nullptr && !buffer.failure()) {
      try {
        // The host writes a status word, so the order of the queue does not protect it.
        buffer.allocate(use == Use::status ? nullptr : &worker());
        if (use == Use::status) *reinterpret_cast<StatusWord*>(buffer.memory()) = {};
      } catch (...) {
        buffer.spoil(worker().current_failure());
      }
    }
    if (buffer.failure()) sound = false;
  }
  return sound;
}

std::unique_ptr<Executable> SegmentTask::prepare(std::span<const Step> steps) const {
  return worker().backend().prepare(worker().device().index, steps);
}

void SegmentTask::launch(Queue& queue, Executable& executable, Arguments arguments,
                         uint64_t signal) {
  const Lease scratch(*this, executable.scratch_bytes(arguments));
  arguments.scratch = scratch.buffer.memory();
  queue.run(executable, arguments, signal);
}

/// Runs the steps one by one, and passes a failure on only to what depends on it.
void SegmentTask::run_around_failures(Queue& queue, const Arguments& arguments) {
  std::vector<FailureRef> failures(arguments.buffer_count);
  for (size_t i = 0; i < buffers_.size(); ++i) failures[i] = buffers_[i]->failure();

  for (const Step& step : segment_->steps) {
    FailureRef failure;
    for_each_access(step, [&](const Access& access, Use) {
      if (!failure) failure = failures[access.buffer];
    });
    if (!failure) {
      launch(queue, *prepare({&step, 1}), arguments, 0);
      count(Counter::kernels);
      continue;
    }
    for_each_access(step, [&](const Access& access, Use use) {
      if (use == Use::read) return;
      failures[access.buffer] = failure;
      if (access.buffer < buffers_.size()) buffers_[access.buffer]->spoil(failure);
    });
  }
}

}  // namespace mlx_like
