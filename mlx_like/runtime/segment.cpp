#include "mlx_like/runtime/segment.h"

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/debug.h"
#include "mlx_like/runtime/parking.h"

namespace mlx_like {
namespace {

/// A graph runs at any time and on any stream, so it takes no block that is still in use.
const Worker* first_user_of(const Task& task, const Task::Run& run) {
  return run.capturing ? nullptr : &task.worker();
}

}  // namespace

SegmentTask::SegmentTask(std::shared_ptr<const Segment> segment,
                         std::shared_ptr<const std::vector<int64_t>> params,
                         std::shared_ptr<const BoundAction> action)
    : Task(*segment->worker),
      segment_(std::move(segment)),
      params_(std::move(params)),
      action_(std::move(action)) {
  buffers_.reserve(segment_->uses.size());
}

void SegmentTask::bind(const BufferRef& buffer) {
  if (segment_->uses[buffers_.size()] == Use::read) {
    buffer->read_by(*this);
    if (runs_user_code()) buffer->set_kept();
  } else {
    buffer->written_by(*this);
  }
  buffers_.push_back(buffer);
}

std::string SegmentTask::describe() const {
  if (action_) return concat("the ", mlx_like::describe(*action_->action, worker().on_gpu()));
  return concat(segment_->steps.size(), segment_->steps.size() == 1 ? " kernel" : " kernels");
}

void SegmentTask::run(const Run& run) {
  FailureRef failure = allocate_outputs(first_user_of(*this, run));
  if (!failure && verdict_) failure = verdict_->wait();
  // It may have come from a transfer, whose own stream nobody synchronises.
  if (failure) worker().unread_failures().add(failure);
  debug::at_site(site_, [&] { run_work(run, failure); });
}

void SegmentTask::run_work(const Run& run, const FailureRef& failure) {
  if (!arena_) arena_ = lease((*params_)[segment_->arena_bytes], first_user_of(*this, run));
  if (run.capturing) keep_for_capture(run.queue);
  if (!action_) return run_steps(run, /*sound=*/!failure);
  if (failure) {
    spoil(failure);
  } else {
    run_action(run);
  }
  run.signal();
}

void SegmentTask::spoil(const FailureRef& failure) {
  if (action_) action_->action->skip();
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (segment_->uses[i] != Use::read) buffers_[i]->spoil(failure);
  }
}

bool SegmentTask::is_brief() const {
  return is_warm() && segment_->points && (*params_)[*segment_->points] <= kMaxCertainPoints;
}

bool SegmentTask::reserve() {
  if (allocate_outputs(nullptr)) return false;
  try {
    if (!arena_) arena_ = lease((*params_)[segment_->arena_bytes], nullptr);
    return true;
  } catch (const std::exception&) {
    return false;  // Its own thread meets the same error, and reports it.
  }
}

/// Returns the failure of some buffer, read or written, if any has one.
FailureRef SegmentTask::allocate_outputs(const Worker* first_user) {
  FailureRef failure;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    Buffer& buffer = *buffers_[i];
    const Use use = segment_->uses[i];
    if (use != Use::read && buffer.memory() == nullptr && !buffer.failure()) {
      try {
        // The host writes a status word, so the order of the queue does not protect it.
        debug::at_site(site_, [&] { buffer.allocate(use == Use::status ? nullptr : first_user); });
        if (use == Use::status) *reinterpret_cast<StatusWord*>(buffer.memory()) = {};
      } catch (const std::exception&) {
        buffer.spoil(worker().current_failure());
      }
    }
    if (!failure && buffer.failure()) failure = buffer.failure();
  }
  return failure;
}

/// Memory on the task's device that goes back to the pool behind the task's fence. Null if empty.
BufferRef SegmentTask::lease(size_t bytes, const Worker* first_user) {
  if (bytes == 0) return nullptr;
  auto buffer = std::make_shared<Buffer>(place_of(worker().device), bytes);
  buffer->written_by(*this);
  buffer->allocate(first_user);
  return buffer;
}

void SegmentTask::keep_for_capture(Queue& queue) {
  struct Kept {
    std::shared_ptr<const Segment> segment;
    std::shared_ptr<const BoundAction> action;
    SmallVector<BufferRef> buffers;
    BufferRef arena;
    /// An open stream keeps its executables, and they their kernels.
    Stream stream;
  };
  for (const BufferRef& buffer : buffers_) buffer->set_shared();
  queue.keep_for_capture(
      std::make_shared<Kept>(segment_, action_, buffers_, arena_, worker().handle()));
}

void SegmentTask::run_steps(const Run& run, bool sound) {
  const Segment& segment = *segment_;
  SmallVector<std::byte*, 16> addresses;
  addresses.reserve(buffers_.size() + segment.arena_offsets.size());
  for (const BufferRef& buffer : buffers_) addresses.push_back(buffer->memory());
  for (const Param offset : segment.arena_offsets) {
    addresses.push_back(arena_->memory() + (*params_)[offset]);
  }
  const Arguments arguments{params_->data(), params_->size(), addresses.data(), addresses.size()};
  if (!sound) return run_around_failures(run, arguments);

  Prepared& prepared = *segment.prepared;
  if (!prepared.executable) {
    prepared.executable = worker().backend().prepare(run.queue, segment.steps);
    worker().adopt(segment.prepared);
  }
  launch(run, *prepared.executable, arguments);
  if (!prepared.has_run) prepared.has_run = true;
  count(Counter::kernels, segment.steps.size());
}

void SegmentTask::run_action(const Run& run) {
  const ActionStep& step = *segment_->action;
  std::vector<Tensor> inputs = action_->inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor& tensor = inputs[i];
    tensor.strides = row_major_strides(tensor.shape);
    if (!step.inputs[i]) continue;
    const Access& access = *step.inputs[i];
    const BufferRef& buffer = buffers_[access.buffer];
    tensor.owner = buffer;
    tensor.data =
        buffer->memory() + (*params_)[access.offset] * static_cast<int64_t>(size_of(tensor.dtype));
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      if (tensor.shape[axis] > 1) tensor.strides[axis] = (*params_)[access.strides[axis]];
    }
  }
  std::vector<Tensor> outputs = action_->outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    Tensor& tensor = outputs[i];
    tensor.strides = row_major_strides(tensor.shape);
    if (element_count(tensor.shape) == 0) continue;
    tensor.owner = buffers_[step.out.buffer];
    tensor.data = buffers_[step.out.buffer]->memory() + action_->output_offsets[i];
  }
  action_->action->run(run.queue, inputs, outputs);
  count(Counter::kernels);
}

void SegmentTask::launch(const Run& run, Executable& executable, Arguments arguments) {
  const BufferRef scratch = lease(executable.scratch_bytes(arguments), first_user_of(*this, run));
  if (scratch) arguments.scratch = scratch->memory();
  if (scratch && run.capturing) run.queue.keep_for_capture(scratch);
  run.queue.run(executable, arguments, run.sync);
}

/// Runs the steps one by one, and passes a failure on only to what depends on it.
void SegmentTask::run_around_failures(const Run& run, const Arguments& arguments) {
  std::vector<FailureRef> failures(arguments.buffer_count);
  for (size_t i = 0; i < buffers_.size(); ++i) failures[i] = buffers_[i]->failure();
  Run silent = run;
  silent.sync.signal = 0;

  for (const Step& step : segment_->steps) {
    FailureRef failure;
    for_each_access(step, [&](const Access& access, Use) {
      if (!failure) failure = failures[access.buffer];
    });
    if (!failure) {
      const std::shared_ptr executable = worker().backend().prepare(run.queue, {&step, 1});
      if (run.capturing) run.queue.keep_for_capture(executable);
      launch(silent, *executable, arguments);
      count(Counter::kernels);
      continue;
    }
    for_each_access(step, [&](const Access& access, Use use) {
      if (use == Use::read) return;
      failures[access.buffer] = failure;
      if (access.buffer < buffers_.size()) buffers_[access.buffer]->spoil(failure);
    });
  }
  run.signal();
}

}  // namespace mlx_like
