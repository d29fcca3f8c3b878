#include "backend/cuda/launch/step_inputs.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "mlx_like/runtime/step_accesses.h"

namespace mlx_like::cuda {
namespace {

struct ParameterList {
  template <class... Parts>
  void add_all(const Parts&... parts) {
    (add(parts), ...);
  }

  void add(Param parameter) { all.push_back(parameter); }
  template <std::ranges::range Parts>
  void add(const Parts& parts) {
    for (const auto& part : parts) add(part);
  }
  template <class Part>
  void add(const std::optional<Part>& part) {
    if (part) add(*part);
  }
  void add(const Access& access) { add_all(access.offset, access.strides); }
  void add(const RoutineStep::Operand& operand) { add_all(operand.shape, operand.access); }
  void add(const FusedStep& step) { add_all(step.extents, step.operands, step.scalars); }
  void add(const ProductStep::Weights& weights) {
    add_all(weights.n, weights.matrices, weights.values, weights.scales, weights.biases,
            weights.out);
  }
  void add(const ProductStep::Selector& selector) {
    add_all(selector.indices, selector.x_matrices);
  }
  void add(const ProductStep& step) {
    add_all(step.batch, step.m, step.k, step.x, step.weights, step.selector, step.prologue,
            step.epilogue);
  }
  void add(const ScatterStep& step) {
    add_all(step.count, step.height, step.width, step.target, step.rows, step.updates);
  }
  void add(const RoutineStep& step) { add_all(step.parameters, step.inputs, step.outputs); }

  std::vector<Param> all;
};

std::vector<Param> parameters_of(std::span<const Step> steps) {
  ParameterList list;
  for (const Step& step : steps) std::visit([&](const auto& one) { list.add(one); }, step);
  return std::move(list.all);
}

std::vector<uint32_t> buffers_of(std::span<const Step> steps) {
  std::vector<uint32_t> all;
  for (const Step& step : steps)
    for_each_access(step, [&](const Access& access, Use /*use*/) { all.push_back(access.buffer); });
  return all;
}

}  // namespace

template <class Value>
StepInputs::Watched<Value>::Watched(std::vector<uint32_t> all) : numbers(std::move(all)) {
  std::ranges::sort(numbers);
  numbers.erase(std::ranges::unique(numbers).begin(), numbers.end());
}

template <class Value>
bool StepInputs::Watched<Value>::update(const Value* all) {
  bool differs = values.empty();
  values.resize(numbers.size());
  for (size_t i = 0; i < numbers.size(); ++i)
    differs |= std::exchange(values[i], all[numbers[i]]) != all[numbers[i]];
  return differs;
}

StepInputs::StepInputs(std::span<const Step> steps)
    : parameters_(parameters_of(steps)), buffers_(buffers_of(steps)) {}

bool StepInputs::update_parameters(const Arguments& arguments) {
  return parameters_.update(arguments.params);
}

bool StepInputs::update_buffers(const Arguments& arguments) {
  const bool has_other_scratch = std::exchange(scratch_, arguments.scratch) != arguments.scratch;
  return buffers_.update(arguments.buffers) || has_other_scratch;
}

}  // namespace mlx_like::cuda
