#include "mlx_like/runtime/tasks/rollback.h"

#include <array>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/tasks/task_memory.h"

namespace mlx_like {
namespace {

enum CopyParam : uint8_t { kBytes, kSourceOffset, kZero, kOne };

/// Copies bytes from buffer 0 to buffer 1. Unlike a queue's copy, it reaches every place.
const Step& copy_step() {
  using Code = Instruction::Code;
  static const Step* const step = [] {
    const Program program{
        .operand_count = 2,
        .instructions = {{.code = Code::load, .dtype = uint8},
                         {.code = Code::store, .dtype = uint8, .input_count = 1, .slot = 1}}};
    return new Step(FusedStep{std::make_shared<const Program>(program),
                              {kBytes},
                              {{0, kSourceOffset, {kOne}}, {1, kZero, {kOne}}},
                              {}});
  }();
  return *step;
}

}  // namespace

void UpdateOutcome::watch(const std::shared_ptr<UpdateOutcome>& outcome, const BufferRef& value) {
  Worker& worker = value->ready()->worker();
  outcome->watchers_.push_back(worker.push(std::make_unique<FunctionTask>(
      worker, [outcome, value](Queue& /*queue*/) { outcome->merge(value->failure()); })));
}

void UpdateOutcome::await_watched() const {
  for (const FenceRef& watcher : watchers_) watcher->wait();
}

FailureRef UpdateOutcome::merge(const FailureRef& failure) {
  const auto lock = locked(Lock::index_statuses);
  if (!failure_) failure_ = failure;
  return failure_;
}

FenceRef UpdateOutcome::pending() {
  while (!tasks_.empty() && tasks_.back()->submitted()) tasks_.pop_back();
  return tasks_.empty() ? nullptr : tasks_.back();
}

RollbackTask::RollbackTask(Worker& worker, IndexStatusRef indices,
                           std::shared_ptr<UpdateOutcome> outcome)
    : Task(worker), indices_(std::move(indices)), outcome_(std::move(outcome)) {
  outcome_->add_task(fence());
}

void RollbackTask::add(const StorageRef& target, const StorageRef& earlier,
                       int64_t earlier_offset) {
  const BufferRef& home = earlier->home();
  // If the update has read the value, that is within reach. Otherwise it is not worth a transfer.
  BufferRef source = home->place().kind == Place::Kind::pinned ? home : nullptr;
  if (const BufferRef* found = earlier->find(worker().device)) source = *found;
  if (source) source->read_by(*this);
  target->home()->written_by(*this);
  wait_for(home->ready());
  // It may become the target's home, at a time that no fence tells.
  home->set_kept();
  target->allow_stand_in();
  values_.push_back({target->home(), source, earlier_offset, target, target->stand_in(), home,
                     earlier->stand_in()});
}

void RollbackTask::hold() {
  if (indices_) indices_->wait();
  outcome_->await_watched();
}

void RollbackTask::run(const Run& run) {
  FailureRef failure = indices_ ? indices_->failure() : nullptr;
  for (auto value = values_.begin(); !failure && value != values_.end(); ++value)
    failure = value->target->failure();
  failure = outcome_->merge(failure);
  if (failure) {
    // A graph that is being captured would repeat the copies on every launch.
    if (run.capturing) failure->raise();
    copy_back(failure, run);
  } else if (loads_kernels_ && !run.capturing) {
    copy_onto_themselves(run);
  }
  run.signal();
}

void RollbackTask::spoil(const FailureRef& failure) {
  outcome_->merge(failure);
  for (const Value& value : values_) share_earlier_buffer(value, failure);
}

void RollbackTask::copy_back(const FailureRef& failure, const Run& run) {
  const auto copier = worker().backend().prepare(run.queue, {&copy_step(), 1});
  for (const Value& value : values_) {
    if (!value.source || value.source->failure()) {
      share_earlier_buffer(value, failure);
      continue;
    }
    try {
      copy(*value.source, value.source_offset, *value.target, *copier, run);
      value.target->spoil(nullptr);
    } catch (const OutOfMemory&) {
      share_earlier_buffer(value, failure);
    }
  }
}

void RollbackTask::copy_onto_themselves(const Run& run) {
  const auto copier = worker().backend().prepare(run.queue, {&copy_step(), 1});
  try {
    for (const Value& value : values_) copy(*value.target, 0, *value.target, *copier, run);
  } catch (const OutOfMemory&) {
    return;  // The update has succeeded all the same.
  }
}

void RollbackTask::copy(Buffer& source, int64_t offset, Buffer& target, Executable& copier,
                        const Run& run) {
  const TaskMemory memory(*this, run);
  BufferUses operands;
  if (&source != &target) operands.push_back({&source, Use::read});
  operands.push_back({&target, Use::write});
  memory.give(operands);
  const std::array<int64_t, 4> params{static_cast<int64_t>(target.bytes()), offset, 0, 1};
  const std::array<std::byte*, 2> buffers{source.memory(), target.memory()};
  run.queue.run(copier, {params.data(), params.size(), buffers.data(), buffers.size()},
                {.wait = run.sync.wait, .wait_value = run.sync.wait_value});
  count(Counter::kernels);
  memory.note_launched(operands);
}

/// Work that is queued already has the buffer itself, and fails.
void RollbackTask::share_earlier_buffer(const Value& value, const FailureRef& failure) {
  value.target->spoil(failure);
  if (value.source_offset != 0) return;
  const auto lock = locked(Lock::scheduling);
  const bool is_replaced = value.home_stand_in && value.home_stand_in->is_set;
  const BufferRef& home = is_replaced ? value.home_stand_in->buffer : value.home;
  if (value.target_stand_in->is_set) return;
  if (const StorageRef storage = value.target_storage.lock()) storage->drop_copies();
  value.target_stand_in->buffer = home;
  value.target_stand_in->is_set = true;
}

}  // namespace mlx_like
