#include "mlx_like/runtime/tasks/segment.h"

#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"
#include "mlx_like/runtime/communicator.h"
#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/debug.h"
#include "mlx_like/runtime/memory/spill_state.h"
#include "mlx_like/runtime/streams/parking.h"
#include "mlx_like/runtime/tasks/handoffs.h"
#include "mlx_like/runtime/tasks/stepwise.h"

namespace mlx_like {
namespace {

Executable& executable_of(const Segment& segment, Queue& queue) {
  std::unique_ptr<Executable>& executable = segment.prepared->executable;
  if (!executable) {
    executable = segment.worker->backend().prepare(queue, segment.steps);
    segment.worker->adopt(segment.prepared);
  }
  return *executable;
}

/// A run that must wait for the compiler anyway has the later segments compiled beside its own.
void compile_ahead(const Segment& first, Queue& queue, const Arguments& unbound) {
  if (!executable_of(first, queue).start_compiling(unbound)) return;
  try {
    for (const Segment* later = first.next; later != nullptr; later = later->next) {
      if (later->prepared->executable) return;
      if (!executable_of(*later, queue).start_compiling(unbound)) return;
    }
  } catch (const std::exception&) {
    return;  // That segment's own run meets the same error, and reports it.
  }
}

/// Near its limit the pool cannot keep a block of each segment's own size, and to free one drains
/// the device. So large arenas and scratches come in few sizes there.
size_t leased_size(Device device, size_t bytes) {
  constexpr size_t kShareOfLimit = 64;
  const Pool& pool = Pool::of(place_of(device));
  const size_t limit = pool.memory_limit();
  const size_t unit = std::bit_floor(limit / kShareOfLimit);
  const bool is_tight = unit > 0 && bytes > unit / 8 && pool.usage().active > limit / 4;
  return is_tight ? round_up(bytes, unit) : bytes;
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

BufferRef SegmentTask::make_status_word() {
  // A GPU may read it (device_rollback.h).
  const Place place{worker().on_gpu() ? Place::Kind::pinned : Place::Kind::host};
  status_word_ = std::make_shared<Buffer>(place, sizeof(StatusWord));
  status_word_->written_by(*this);
  return status_word_;
}

std::string SegmentTask::describe() const {
  if (action_) return concat("the ", mlx_like::describe(*action_->action, worker().on_gpu()));
  return concat(segment_->steps.size(), segment_->steps.size() == 1 ? " kernel" : " kernels");
}

// A GPU may be parked on a brief task.
void SegmentTask::hold() {
  if (worker().on_gpu() || !is_brief()) await_consumers(*this);
  if (status_word_ && index_status_) index_status_->wait();
}

void SegmentTask::run(const Run& run) {
  bool is_done = true;
  debug::at_site(site_, [&] {
    if (action_) return run_action(run);
    is_done = !first_failure() && find_room(run);
    if (is_done) run_steps(run);
  });
  if (is_done) return;
  if (run.capturing) keep_for_capture(run.queue);
  Stepwise(*this, run, *segment_, *params_, buffers_, site_).run();
}

void SegmentTask::spoil(const FailureRef& failure) {
  if (action_) action_->action->skip();
  if (status_word_) status_word_->spoil(failure);
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (segment_->uses[i] != Use::read) buffers_[i]->spoil(failure);
  }
}

bool SegmentTask::is_brief() const {
  return is_warm() && segment_->points && (*params_)[*segment_->points] <= kMaxCertainPoints;
}

bool SegmentTask::reserve() {
  if (first_failure()) return false;
  try {
    for (const BufferUse& operand : operands()) allocate_for(operand, nullptr);
    const size_t arena_bytes = (*params_)[segment_->arena_bytes];
    if (arena_bytes == 0) return true;
    if (!arena_) arena_ = TaskMemory::make_temporary(*this, arena_bytes);
    arena_->allocate(nullptr);
    return true;
  } catch (const std::exception&) {
    return false;  // Its own thread meets the same error, and reports it.
  }
}

BufferUses SegmentTask::operands() const {
  BufferUses all;
  for (size_t i = 0; i < buffers_.size(); ++i)
    all.push_back({buffers_[i].get(), segment_->uses[i]});
  return all;
}

FailureRef SegmentTask::first_failure() const {
  for (const BufferRef& buffer : buffers_) {
    if (const FailureRef& failure = buffer->failure()) return failure;
  }
  return nullptr;
}

void SegmentTask::keep_for_capture(Queue& queue) {
  struct Kept {
    std::shared_ptr<const Segment> segment;
    std::shared_ptr<const BoundAction> action;
    SmallVector<BufferRef> buffers;
    BufferRef arena;
    BufferRef scratch;
    /// An open stream keeps its executables, and they their kernels.
    Stream stream;
  };
  for (const BufferRef& buffer : buffers_) buffer->set_shared();
  if (arena_) arena_->set_shared();
  if (scratch_) scratch_->set_shared();
  queue.keep_for_capture(
      std::make_shared<Kept>(segment_, action_, buffers_, arena_, scratch_, worker().handle()));
}

/// Says whether all the steps can have their memory at once, with nothing spilled for them.
bool SegmentTask::find_room(const Run& run) {
  const TaskMemory task_memory(*this, run);
  SmallVector<Buffer*, 16> blank;
  const auto give = [&](Buffer& buffer, Use use) {
    if (use != Use::read && buffer.memory() == nullptr && !is_spilled(buffer))
      blank.push_back(&buffer);
    return task_memory.try_to_give({&buffer, use});
  };
  const auto lease = [&](BufferRef& buffer, size_t bytes) {
    if (bytes != 0 && !buffer)
      buffer = TaskMemory::make_temporary(*this, leased_size(worker().device, bytes));
    return bytes == 0 || give(*buffer, Use::write);
  };
  const auto lease_scratch = [&] {
    const Arguments unbound{params_->data(), params_->size(), nullptr, 0};
    if (!segment_->prepared->executable) compile_ahead(*segment_, run.queue, unbound);
    return lease(scratch_, segment_->prepared->executable->scratch_bytes(unbound));
  };

  size_t given = 0;
  while (given < buffers_.size() && give(*buffers_[given], segment_->uses[given])) ++given;
  if (given == buffers_.size() && lease(arena_, (*params_)[segment_->arena_bytes]) &&
      lease_scratch()) {
    return true;
  }
  task_memory.ask_for_pager();
  for (Buffer* buffer : blank) task_memory.discard(*buffer);
  arena_ = scratch_ = nullptr;
  return false;
}

void SegmentTask::run_steps(const Run& run) {
  const Segment& segment = *segment_;
  if (run.capturing) keep_for_capture(run.queue);
  SmallVector<std::byte*, 16> addresses;
  addresses.reserve(buffers_.size() + segment.arena_offsets.size());
  for (const BufferRef& buffer : buffers_) addresses.push_back(buffer->memory());
  for (const Param offset : segment.arena_offsets) {
    addresses.push_back(arena_->memory() + (*params_)[offset]);
  }
  Arguments arguments{params_->data(), params_->size(), addresses.data(), addresses.size()};
  if (scratch_) arguments.scratch = scratch_->memory();

  Prepared& prepared = *segment.prepared;
  run.queue.run(*prepared.executable, arguments, run.sync);
  if (!prepared.has_run) prepared.has_run = true;
  count(Counter::kernels, segment.steps.size());
  if (const TaskMemory task_memory(*this, run); task_memory.has_pager())
    task_memory.note_launched(operands());
}

void SegmentTask::run_action(const Run& run) {
  FailureRef failure = first_failure();
  if (!failure && index_status_ && !status_word_) failure = index_status_->wait();
  if (failure) {
    // It may have come from a transfer, whose own stream nobody synchronises.
    worker().unread_failures().add(failure);
    spoil(failure);
  } else {
    const TaskMemory task_memory(*this, run);
    const BufferUses all = operands();
    task_memory.give(all);
    if (run.capturing) keep_for_capture(run.queue);
    call_action(run.queue);
    task_memory.note_launched(all);
  }
  run.signal();
}

void SegmentTask::call_action(Queue& queue) {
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
  if (status_word_) {
    allocate_for({status_word_.get(), Use::status}, nullptr);
    const int32_t fault =
        static_cast<const ExchangingAction&>(*action_->action)
            .exchange(queue, inputs, outputs, index_status_ && index_status_->failure());
    *reinterpret_cast<StatusWord*>(status_word_->memory()) = {fault, fault - 1};
  } else {
    action_->action->run(queue, inputs, outputs);
  }
  count(Counter::kernels);
}

}  // namespace mlx_like
