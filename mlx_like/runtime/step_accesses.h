#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "mlx_like/runtime/step.h"

namespace mlx_like {

enum class Use : uint8_t {
  read,
  write,   ///< of the whole buffer or a part, and perhaps after reading it
  status,  ///< a StatusWord
};

/// Calls `visit(access, use)` for each buffer that a step touches. The step may be const.
template <class AnyStep, class Visit>
requires std::is_same_v<std::remove_const_t<AnyStep>, Step>
void for_each_access(AnyStep& step, const Visit& visit) {
  if (auto* fused = std::get_if<FusedStep>(&step)) {
    using Code = Instruction::Code;
    for (const Instruction& i : fused->program->instructions) {
      if (i.code == Code::load || i.code == Code::gather) visit(fused->operands[i.slot], Use::read);
      if (i.code == Code::index) visit(fused->operands[i.slot], Use::status);
      if (i.code == Code::store) visit(fused->operands[i.slot], Use::write);
    }
  } else if (auto* matmul = std::get_if<MatmulStep>(&step)) {
    visit(matmul->a, Use::read);
    visit(matmul->b, Use::read);
    visit(matmul->out, Use::write);
  } else if (auto* scatter = std::get_if<ScatterStep>(&step)) {
    visit(scatter->rows, Use::read);
    visit(scatter->updates, Use::read);
    visit(scatter->target, Use::write);
  } else if (auto* routine = std::get_if<RoutineStep>(&step)) {
    for (auto& input : routine->inputs) visit(input.access, Use::read);
    for (auto& output : routine->outputs) visit(output.access, Use::write);
  }
}

/// Runs an Action. The runtime does that itself, so no backend sees this step.
struct ActionStep {
  /// The walk's node that holds the action.
  uint32_t node = 0;
  /// An input with no elements has none.
  std::vector<std::optional<Access>> inputs;
  Access out;
};

template <class AnyStep, class Visit>
requires std::is_same_v<std::remove_const_t<AnyStep>, ActionStep>
void for_each_access(AnyStep& step, const Visit& visit) {
  for (auto& input : step.inputs) {
    if (input) visit(*input, Use::read);
  }
  visit(step.out, Use::write);
}

using Work = std::variant<Step, ActionStep>;

template <class AnyWork, class Visit>
requires std::is_same_v<std::remove_const_t<AnyWork>, Work>
void for_each_access(AnyWork& work, const Visit& visit) {
  std::visit([&](auto& step) { for_each_access(step, visit); }, work);
}

}  // namespace mlx_like
