#include "mlx_like/plan/assemble/program_slice.h"

#include <algorithm>

namespace mlx_like::plan {
namespace {

using Code = Instruction::Code;

bool writes(const FusedStep& step, const Instruction& instruction, BufferId target) {
  return instruction.code == Code::store && step.operands[instruction.slot].buffer == target;
}

}  // namespace

std::optional<FusedStep> slice_for(const FusedStep& step, BufferId target,
                                   const std::function<bool(BufferId)>& can_load) {
  std::vector<Instruction> all = step.program->instructions;
  std::vector<bool> is_needed(all.size());
  for (size_t i = all.size(); i-- > 0;) {
    const Instruction& instruction = all[i];
    if (writes(step, instruction, target)) {
      if (instruction.per_row) return {};
      is_needed[i] = true;
    } else if (instruction.code == Code::store && instruction.dtype != bool_ &&
               can_load(step.operands[instruction.slot].buffer)) {
      all[instruction.inputs[0]] = {
          .code = Code::load, .dtype = instruction.dtype, .slot = instruction.slot};
    }
    if (!is_needed[i]) continue;
    if (instruction.code == Code::reduce || instruction.code == Code::index) return {};
    for (size_t k = 0; k < instruction.input_count; ++k) is_needed[instruction.inputs[k]] = true;
  }

  FusedStep slice{nullptr, step.extents, {}, {}};
  Program program;
  std::vector<uint16_t> number_of(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    if (!is_needed[i]) continue;
    Instruction instruction = all[i];
    instruction.per_row = false;
    for (size_t k = 0; k < instruction.input_count; ++k)
      instruction.inputs[k] = number_of[instruction.inputs[k]];
    if (instruction.code == Code::scalar) {
      slice.scalars.push_back(step.scalars[instruction.slot]);
      instruction.slot = static_cast<uint16_t>(program.scalar_count++);
    } else if (instruction.code != Code::apply) {
      slice.operands.push_back(step.operands[instruction.slot]);
      instruction.slot = static_cast<uint16_t>(program.operand_count++);
    }
    number_of[i] = static_cast<uint16_t>(program.instructions.size());
    program.instructions.push_back(instruction);
  }
  program.rank = step.program->rank;
  slice.program = std::make_shared<const Program>(std::move(program));
  return slice;
}

bool stores_widened(const FusedStep& step, BufferId target) {
  const std::vector<Instruction>& all = step.program->instructions;
  return std::ranges::any_of(all, [&](const Instruction& store) {
    if (!writes(step, store, target)) return false;
    const Instruction& cast = all[store.inputs[0]];
    return cast.code == Code::apply && cast.op == Op::cast && cast.dtype == float32 &&
           is_half(all[cast.inputs[0]].dtype);
  });
}

}  // namespace mlx_like::plan
