#include "mlx_like/runtime/tasks/stepwise.h"

#include <algorithm>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/debug.h"
#include "mlx_like/runtime/tasks/segment.h"

namespace mlx_like {

Stepwise::Stepwise(Task& task, const Task::Run& run, const Segment& segment,
                   std::span<const int64_t> params, std::span<const BufferRef> given,
                   const char* site)
    : task_(task),
      run_(run),
      segment_(segment),
      params_(params),
      given_(given),
      site_(site),
      task_memory_(task, run),
      operands_(segment.steps.size()),
      numbers_(segment.steps.size()),
      last_step_(given.size() + segment.temporary_bytes.size()),
      addresses_(last_step_.size()) {
  for (const Param bytes : segment.temporary_bytes)
    temporaries_.push_back(TaskMemory::make_temporary(task_, params[bytes]));
  for (size_t step = 0; step < segment.steps.size(); ++step) {
    for_each_access(segment.steps[step], [&](const Access& access, Use use) {
      const size_t at = std::ranges::find(numbers_[step], access.buffer) - numbers_[step].begin();
      if (at == numbers_[step].size()) {
        numbers_[step].push_back(access.buffer);
        operands_[step].push_back({&buffer(access.buffer), use});
      } else if (use != Use::read) {
        operands_[step][at].use = use;
      }
      last_step_[access.buffer] = step;
    });
    task_memory_.expect(operands_[step]);
  }
}

Buffer& Stepwise::buffer(uint32_t number) const {
  return number < given_.size() ? *given_[number] : *temporaries_[number - given_.size()];
}

void Stepwise::run() {
  for (size_t step = 0; step < segment_.steps.size(); ++step) {
    if (const FailureRef failure = attempt(step)) {
      for (const BufferUse& operand : operands_[step]) {
        if (operand.use != Use::read) operand.buffer->spoil(failure);
      }
    }
    release_after(step);
  }
  run_.signal();
}

FailureRef Stepwise::attempt(size_t step) {
  for (const BufferUse& operand : operands_[step]) {
    if (const FailureRef& failure = operand.buffer->failure()) {
      // It may have come from a transfer, whose own stream nobody synchronises.
      task_.worker().unread_failures().add(failure);
      return failure;
    }
  }
  try {
    debug::at_site(site_, [&] { launch(step); });
    return nullptr;
  } catch (const OutOfMemory&) {
    return task_.worker().current_failure();
  }
}

void Stepwise::launch(size_t step) {
  Executable& executable = executable_of(step);
  Arguments arguments{params_.data(), params_.size(), addresses_.data(), addresses_.size()};
  BufferUses operands = operands_[step];
  const size_t scratch_bytes = executable.scratch_bytes(arguments);
  const BufferRef scratch =
      scratch_bytes == 0 ? nullptr : TaskMemory::make_temporary(task_, scratch_bytes);
  if (scratch) operands.push_back({scratch.get(), Use::write});
  task_memory_.give(operands);

  for (const uint32_t number : numbers_[step]) addresses_[number] = buffer(number).memory();
  if (scratch) arguments.scratch = scratch->memory();
  if (run_.capturing) {
    for (const BufferUse& operand : operands) {
      operand.buffer->set_shared();
      run_.queue.keep_for_capture(operand.buffer->shared_from_this());
    }
  }
  run_.queue.run(executable, arguments,
                 {.wait = run_.sync.wait, .wait_value = run_.sync.wait_value});
  count(Counter::kernels);
  task_memory_.note_launched(operands);
  if (scratch) task_memory_.discard(*scratch);
}

Executable& Stepwise::executable_of(size_t step) {
  std::vector<std::unique_ptr<Executable>>& executables = segment_.prepared->step_executables;
  if (executables.empty()) {
    executables.resize(segment_.steps.size());
    task_.worker().adopt(segment_.prepared);
  }
  if (!executables[step])
    executables[step] = task_.worker().backend().prepare(run_.queue, {&segment_.steps[step], 1});
  return *executables[step];
}

void Stepwise::release_after(size_t step) {
  for (const uint32_t number : numbers_[step]) {
    if (last_step_[number] != step) continue;
    const bool is_given = number < given_.size();
    if (!is_given || given_[number].use_count() == 1) task_memory_.discard(buffer(number));
    if (!is_given) temporaries_[number - given_.size()].reset();
  }
}

}  // namespace mlx_like
