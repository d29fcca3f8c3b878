#include "mlx_like/runtime/program.h"

#include <algorithm>
#include <span>

#include "mlx_like/base/hash.h"

namespace mlx_like {
namespace {

using Code = Instruction::Code;

std::span<const uint16_t> inputs_of(const Instruction& instruction) {
  return {instruction.inputs.data(), instruction.input_count};
}

/// For each instruction, the first pass in which all of its inputs are known.
std::vector<size_t> earliest_passes(const std::vector<Instruction>& code) {
  std::vector<size_t> pass(code.size());
  for (size_t i = 0; i < code.size(); ++i) {
    for (const uint16_t input : inputs_of(code[i])) {
      pass[i] = std::max(pass[i], pass[input] + (code[input].code == Code::reduce ? 1 : 0));
    }
  }
  return pass;
}

}  // namespace

size_t hash_of(const Program& program) {
  Hasher hasher;
  hasher.add(program.rank, program.reduced_rank);
  for (const Instruction& i : program.instructions) {
    hasher.add(i.code, i.dtype, i.op, i.reduction, i.per_row, i.slot);
    for (const uint16_t input : inputs_of(i)) hasher.add(input);
  }
  return hasher.value();
}

std::vector<Pass> passes_of(const Program& program) {
  const std::vector<Instruction>& code = program.instructions;
  const std::vector<size_t> earliest = earliest_passes(code);
  std::vector<Pass> passes(*std::max_element(earliest.begin(), earliest.end()) + 1);
  for (size_t pass = 0; pass < passes.size(); ++pass) {
    std::vector<bool> swept(code.size());
    for (size_t i = code.size(); i-- > 0;) {
      const bool ends_sweep =
          code[i].code == Code::reduce || (code[i].code == Code::store && !code[i].per_row);
      if (ends_sweep && earliest[i] == pass) swept[i] = true;
      if (!swept[i]) continue;
      for (const uint16_t input : inputs_of(code[i])) {
        if (!code[input].per_row) swept[input] = true;
      }
    }
    for (size_t i = 0; i < code.size(); ++i) {
      if (swept[i]) {
        passes[pass].sweep.push_back(i);
      } else if (code[i].per_row && code[i].code != Code::reduce && earliest[i] == pass) {
        passes[pass].before.push_back(i);
      }
    }
  }
  return passes;
}

}  // namespace mlx_like
