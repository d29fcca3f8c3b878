#include "mlx_like/runtime/routine.h"

namespace mlx_like {
namespace {

Tensor bound(const RoutineStep::Operand& operand, const Arguments& arguments) {
  Tensor tensor;
  tensor.dtype = operand.dtype;
  if (arguments.buffers != nullptr) tensor.data = arguments.origin(operand.access, operand.dtype);
  for (const Param extent : operand.shape) tensor.shape.push_back(arguments[extent]);
  for (const Param stride : operand.access.strides) tensor.strides.push_back(arguments[stride]);
  return tensor;
}

}  // namespace

std::string_view name_of(Routine routine) {
  static constexpr std::string_view kNames[] = {"scan",
                                                "sort",
                                                "convolution",
                                                "fourier",
                                                "factorisation",
                                                "attention",
                                                "attention_gradients",
                                                "projection",
                                                "recurrence",
                                                "recurrence_gradients",
                                                "thin_product"};
  return kNames[static_cast<int>(routine)];
}

RoutineRun::RoutineRun(const RoutineStep& step, const Arguments& arguments) : step(step) {
  for (const auto& input : step.inputs) inputs.push_back(bound(input, arguments));
  for (const auto& output : step.outputs) outputs.push_back(bound(output, arguments));
  for (const Param parameter : step.parameters) parameters.push_back(arguments[parameter]);
}

}  // namespace mlx_like
