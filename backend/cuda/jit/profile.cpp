#include "backend/cuda/jit/profile.h"

#include <algorithm>

namespace mlx_like::cuda {
namespace {

using Code = Instruction::Code;

bool has_operand(Code code) {
  return code != Code::scalar && code != Code::apply && code != Code::reduce;
}

int cost_of(const Instruction& instruction) {
  if (instruction.code == Code::scalar) return 0;
  if (instruction.code == Code::index || instruction.code == Code::gather) return 4;
  if (instruction.code != Code::apply) return 1;
  const Op op = instruction.op;
  if (info(op).cost == OpInfo::Cost::cheap && op != Op::divide) return 1;
  if (size_of(instruction.dtype) == 8) return 128;
  const bool is_long = op == Op::sin || op == Op::cos || op == Op::tan || op == Op::power ||
                       op == Op::remainder || op == Op::floor_divide;
  return is_long ? 64 : 16;
}

bool is_costly(const Instruction& instruction) {
  return instruction.code == Code::apply && cost_of(instruction) > 1;
}

bool needs_many_registers(const Instruction& instruction) {
  return instruction.code == Code::apply && instruction.op == Op::erfc;
}

}  // namespace

Profile::Profile(const Program& program)
    : operands(program.operand_count),
      rank(program.rank),
      kept_rank(program.reduced_rank > 0 ? program.rank - program.reduced_rank : 0) {
  const std::vector<Instruction>& code = program.instructions;
  for (const Instruction& instruction : code) {
    if (!instruction.per_row) held_cost += cost_of(instruction);
    if (has_operand(instruction.code)) {
      Operand& operand = operands[instruction.slot];
      operand.use = instruction.code;
      operand.size = static_cast<int>(size_of(instruction.dtype));
      if (instruction.code != Code::index) {
        operand.rank = instruction.per_row ? kept_rank : rank;
        operand.swept = !instruction.per_row;
      }
    } else if (instruction.code == Code::reduce) {
      const int size = std::max(4, static_cast<int>(size_of(code[instruction.inputs[0]].dtype)));
      const bool has_position =
          instruction.reduction == Reduction::argmax || instruction.reduction == Reduction::argmin;
      state_size = std::max(state_size, has_position ? 2 * size : size);
      ++reduction_count;
    }
  }
  has_lean_costly_ops = std::ranges::none_of(code, needs_many_registers) &&
                        std::ranges::any_of(code, [](const Instruction& instruction) {
                          return !instruction.per_row && is_costly(instruction);
                        });
  std::vector<bool> is_loaded(code.size());
  for (const Pass& pass : passes_of(program)) {
    if (!pass.sweep.empty()) ++sweep_count;
    for (const uint16_t i : pass.sweep) {
      cost += cost_of(code[i]);
      if (code[i].code == Code::load && !is_loaded[i])
        operands[code[i].slot].is_late = sweep_count > 1;
      is_loaded[i] = true;
    }
  }
}

}  // namespace mlx_like::cuda
