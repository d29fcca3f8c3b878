#include "mlx_like/runtime/tasks/task_memory.h"

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/spill/pager.h"
#include "mlx_like/runtime/spill/pressure.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

SmallVector<Buffer*, 8> those_on_the_gpu(std::span<const BufferUse> operands) {
  SmallVector<Buffer*, 8> buffers;
  for (const BufferUse& operand : operands) {
    if (!operand.buffer->on_host()) buffers.push_back(operand.buffer);
  }
  return buffers;
}

void prepare_to_write(BufferUse operand) {
  if (operand.use == Use::read) return;
  if (SpillState* spill_state = operand.buffer->known_spill_state()) spill_state->forget_value();
}

}  // namespace

void allocate_for(BufferUse output, const Worker* first_user) {
  Buffer& buffer = *output.buffer;
  if (output.use == Use::read || buffer.memory() != nullptr) return;
  // The host writes a status word, so the order of the queue does not protect it.
  buffer.allocate(output.use == Use::status ? nullptr : first_user);
  if (output.use == Use::status) *reinterpret_cast<StatusWord*>(buffer.memory()) = {};
}

BufferRef TaskMemory::make_temporary(Task& task, size_t bytes) {
  auto buffer = std::make_shared<Buffer>(place_of(task.worker().device), bytes);
  buffer->written_by(task);
  return buffer;
}

void TaskMemory::give_from_pool(BufferUse operand) const {
  // A graph runs at any time and on any stream, so it takes no block that is still in use.
  if (!run_.capturing) return allocate_for(operand, &task_.worker());
  if (is_spilled(*operand.buffer)) refuse_capture("The return of a spilled array");
  allocate_for(operand, nullptr);
}

bool TaskMemory::try_to_give(BufferUse operand) const {
  Pager* const pager = run_.memory.pager();
  try {
    if (pager == nullptr || operand.buffer->on_host()) {
      give_from_pool(operand);
    } else if (!pager->provide_if_easy(*operand.buffer)) {
      return false;
    }
  } catch (const OutOfMemory&) {
    return false;
  }
  prepare_to_write(operand);
  return true;
}

void TaskMemory::give(std::span<const BufferUse> operands) const {
  for (const BufferUse& operand : operands) {
    if (has_pager() && !operand.buffer->on_host()) continue;
    try {
      give_from_pool(operand);
    } catch (const OutOfMemory&) {
      if (operand.buffer->on_host() || run_.memory.ask_for_pager() == nullptr) throw;
    }
  }
  if (has_pager()) run_.memory.pager()->provide(those_on_the_gpu(operands));
  for (const BufferUse& operand : operands) prepare_to_write(operand);
}

bool TaskMemory::has_pager() const { return run_.memory.pager() != nullptr; }

void TaskMemory::ask_for_pager() const { run_.memory.ask_for_pager(); }

void TaskMemory::expect(std::span<const BufferUse> operands) const {
  if (has_pager()) run_.memory.pager()->expect(those_on_the_gpu(operands));
}

void TaskMemory::note_launched(std::span<const BufferUse> operands) const {
  if (has_pager()) run_.memory.pager()->note_launched(those_on_the_gpu(operands));
}

void TaskMemory::discard(Buffer& buffer) const {
  if (has_pager() && !buffer.on_host() && !buffer.is_shared()) run_.memory.pager()->discard(buffer);
}

}  // namespace mlx_like
