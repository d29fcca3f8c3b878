#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <variant>

#include "mlx_like/runtime/step.h"

namespace mlx_like {

/// What a step does with a buffer.
enum class Use : uint8_t {
  read,
  write,   ///< of the whole buffer or a part, and perhaps after reading it
  status,  ///< a StatusWord
};

/// Runs an Action. The runtime does that itself, so no backend sees this step.
struct ActionStep {
  /// The walk's node that holds the action.
  uint32_t node = 0;
  /// An input with no elements has none.
  std::vector<std::optional<Access>> inputs;
  Access out;
};

/// What a plan is a list of.
using Work = std::variant<Step, ActionStep>;

/// Calls `visit(access, use)` for each buffer that a step touches. The step may be const, of any
/// one kind, a Step or Work. If it is not const, the visitor may renumber its buffers.
template <class AnyStep, class Visit>
void for_each_access(AnyStep& step, const Visit& visit) {
  using Kind = std::remove_const_t<AnyStep>;
  if constexpr (std::is_same_v<Kind, FusedStep>) {
    using Code = Instruction::Code;
    for (const Instruction& i : step.program->instructions) {
      if (i.code == Code::load || i.code == Code::gather) visit(step.operands[i.slot], Use::read);
      if (i.code == Code::index) visit(step.operands[i.slot], Use::status);
      if (i.code == Code::store) visit(step.operands[i.slot], Use::write);
    }
  } else if constexpr (std::is_same_v<Kind, ProductStep>) {
    const bool updates_output = step.updates_output();
    if (step.prologue) for_each_access(*step.prologue, visit);
    visit(step.x, Use::read);
    for (auto& weights : step.weights) {
      visit(weights.values, Use::read);
      if (weights.scales) visit(*weights.scales, Use::read);
      if (weights.biases) visit(*weights.biases, Use::read);
    }
    if (step.selector) visit(step.selector->indices, Use::read);
    if (step.epilogue && updates_output) {
      // To the other steps, an output that is finished in place is written once and not read.
      auto& operands = step.epilogue->operands;
      for (size_t i = 1; i + 1 < operands.size(); ++i) visit(operands[i], Use::read);
      visit(step.weights[0].out, Use::write);
      if constexpr (!std::is_const_v<AnyStep>)
        operands.front().buffer = operands.back().buffer = step.weights[0].out.buffer;
    } else {
      for (auto& weights : step.weights) visit(weights.out, Use::write);
      if (step.epilogue) for_each_access(*step.epilogue, visit);
    }
  } else if constexpr (std::is_same_v<Kind, ScatterStep>) {
    visit(step.rows, Use::read);
    visit(step.updates, Use::read);
    visit(step.target, Use::write);
  } else if constexpr (std::is_same_v<Kind, RoutineStep>) {
    for (auto& input : step.inputs) visit(input.access, Use::read);
    for (auto& output : step.outputs) visit(output.access, Use::write);
  } else if constexpr (std::is_same_v<Kind, ActionStep>) {
    for (auto& input : step.inputs) {
      if (input) visit(*input, Use::read);
    }
    visit(step.out, Use::write);
  } else {
    std::visit([&](auto& one) { for_each_access(one, visit); }, step);
  }
}

}  // namespace mlx_like
