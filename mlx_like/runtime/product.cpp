#include "mlx_like/runtime/product.h"

#include <array>

namespace mlx_like {
namespace {

std::shared_ptr<const Program> make_bias_program(Dtype dtype) {
  using Code = Instruction::Code;
  return std::make_shared<const Program>(Program{
      .rank = 2,
      .operand_count = 3,
      .instructions = {
          {.code = Code::load, .dtype = dtype, .slot = 0},
          {.code = Code::load, .dtype = dtype, .slot = 1},
          {.code = Code::apply, .dtype = dtype, .op = Op::add, .input_count = 2, .inputs = {0, 1}},
          {.code = Code::store, .dtype = dtype, .input_count = 1, .slot = 2, .inputs = {2}}}});
}

}  // namespace

ProductStep single_product(const ProductStep& step, size_t index) {
  return {.options = step.options,
          .dtype = step.dtype,
          .widens = step.widens,
          .batch = step.batch,
          .m = step.m,
          .k = step.k,
          .x = step.x,
          .weights = {step.weights[index]},
          .selector = step.selector};
}

std::vector<Step> parts_of(const ProductStep& step) {
  std::vector<Step> parts;
  if (step.prologue) parts.emplace_back(*step.prologue);
  for (size_t i = 0; i < step.weights.size(); ++i) parts.emplace_back(single_product(step, i));
  if (step.epilogue) parts.emplace_back(*step.epilogue);
  return parts;
}

const std::shared_ptr<const Program>& bias_program(Dtype dtype) {
  // They are never destroyed, since a stream's thread may still run while the process exits.
  static const auto* const programs = new std::array{
      make_bias_program(float16), make_bias_program(bfloat16), make_bias_program(float32)};
  return (*programs)[dtype == float16 ? 0 : dtype == bfloat16 ? 1 : 2];
}

const Access* bias_of(const ProductStep& step) {
  if (!step.epilogue || !step.updates_output()) return nullptr;
  return *step.epilogue->program == *bias_program(step.dtype) ? &step.epilogue->operands[1]
                                                              : nullptr;
}

ProductRun::ProductRun(const ProductStep& step, size_t index, const Arguments& arguments)
    : options(step.options),
      dtype(step.dtype),
      out_dtype(step.out_dtype()),
      m(arguments[step.m]),
      n(arguments[step.weights[index].n]),
      k(arguments[step.k]),
      matrices(arguments[step.weights[index].matrices]),
      n_stride(options.along_k ? k : 1),
      k_stride(options.along_k ? 1 : n) {
  const ProductStep::Weights& own = step.weights[index];
  int64_t& points = options.selection == WeightSelection::shared ? m : batch;
  for (const Param extent : step.batch) points *= arguments[extent];
  if (step.selector) repeats = batch / arguments[step.selector->x_matrices];
  if (options.format.is_dense()) {
    const SmallVector<Param>& strides = own.values.strides;
    if (options.selection == WeightSelection::gathered) matrix_stride = arguments[strides[0]];
    k_stride = arguments[strides[strides.size() - 2]];
    n_stride = arguments[strides.back()];
  } else {
    matrix_stride = n * k;
  }

  if (arguments.buffers == nullptr) return;
  x = arguments.origin(step.x, dtype);
  weights = arguments.origin(own.values, step.values_dtype());
  if (own.scales) scales = arguments.origin(*own.scales, step.scales_dtype());
  if (own.biases) biases = arguments.origin(*own.biases, dtype);
  if (step.selector)
    selector = reinterpret_cast<const int64_t*>(arguments.origin(step.selector->indices, int64));
  out = arguments.origin(own.out, out_dtype);
}

}  // namespace mlx_like
