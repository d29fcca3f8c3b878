#include "mlx_like/ops/custom_kernel.h"

#include <bit>
#include <cstdio>

#include "mlx_like/base/error.h"
#include "mlx_like/ops/kernels/cuda_template.h"
#include "mlx_like/ops/kernels/launch_shape.h"
#include "mlx_like/ops/kernels/metal_template.h"
#include "mlx_like/ops/nodes/action.h"
#include "mlx_like/runtime/devices.h"

namespace mlx_like::fast {
namespace {

using Kind = CustomKernel::Parameter::Kind;

void check_shared_memory(std::string_view op, int bytes) {
  if (bytes < 0) fail(op, "`shared_memory` counts bytes, and cannot be ", bytes, ".");
}

void check_outputs(std::string_view op, const std::vector<Shape>& shapes,
                   const std::vector<Dtype>& dtypes) {
  if (shapes.size() != dtypes.size() || shapes.empty()) {
    fail(op, "There must be at least one output, and a shape and a dtype for each, but ",
         "`output_shapes` has ", shapes.size(), " and `output_dtypes` has ", dtypes.size(), ".");
  }
  for (const Shape& shape : shapes) check_shape(op, shape);
}

CustomKernel::Parameter parameter_for(ScalarArg scalar) {
  if (const bool* flag = std::get_if<bool>(&scalar)) return {Kind::byte, *flag ? 1U : 0U};
  if (const int* whole = std::get_if<int>(&scalar)) {
    return {Kind::word, std::bit_cast<uint32_t>(*whole)};
  }
  return {Kind::word, std::bit_cast<uint32_t>(std::get<float>(scalar))};
}

std::vector<array> apply_kernel(CustomKernel& kernel, const std::vector<array>& inputs,
                                bool row_major_inputs, const std::vector<Shape>& output_shapes,
                                const std::vector<Dtype>& output_dtypes, StreamOrDevice s) {
  const Stream stream = to_stream(s);
  if (stream.device.type != Device::gpu) {
    const std::string reason = gpu_unavailable_reason();
    fail(kernel.op(), "`", kernel.name, "` runs only on a GPU, and its stream is ", stream, ". ",
         reason.empty() ? "Give it a GPU stream." : "There is no GPU: " + reason);
  }
  kernel.device = stream.device.index;
  return apply_action(kernel.op(), backend_of(stream.device).custom_kernel(kernel), inputs,
                      row_major_inputs, output_shapes, output_dtypes, stream);
}

}  // namespace

CustomKernelFunction::CustomKernelFunction(std::shared_ptr<const KernelTemplate> text,
                                           bool ensure_row_contiguous, int shared_memory)
    : text_(std::move(text)),
      ensure_row_contiguous_(ensure_row_contiguous),
      shared_memory_(shared_memory) {}

const char* CustomKernelFunction::op() const { return text_->op(); }

std::vector<array> CustomKernelFunction::operator()(const std::vector<array>& inputs,
                                                    const std::vector<Shape>& output_shapes,
                                                    const std::vector<Dtype>& output_dtypes,
                                                    ThreadCounts grid, ThreadCounts threadgroup,
                                                    const TemplateArgs& template_args,
                                                    std::optional<double> init_value, bool verbose,
                                                    StreamOrDevice s) const {
  check_outputs(op(), output_shapes, output_dtypes);
  CustomKernel kernel =
      text_->instantiate({inputs, output_dtypes, template_args, grid, threadgroup});
  kernel.shared_bytes = shared_memory_;
  kernel.init_value = init_value;
  if (verbose) {
    std::printf("// The source of `%s`:\n%s", kernel.name.c_str(), kernel.code->c_str());
    std::fflush(stdout);
  }
  return apply_kernel(kernel, inputs, ensure_row_contiguous_, output_shapes, output_dtypes, s);
}

CustomKernelFunction cuda_kernel(const std::string& name,
                                 const std::vector<std::string>& input_names,
                                 const std::vector<std::string>& output_names,
                                 const std::string& source, const std::string& header,
                                 bool ensure_row_contiguous, int shared_memory) {
  check_shared_memory("cuda_kernel", shared_memory);
  return {std::make_shared<CudaTemplate>(name, input_names, output_names, source, header),
          ensure_row_contiguous, shared_memory};
}

CustomKernelFunction metal_kernel(const std::string& name,
                                  const std::vector<std::string>& input_names,
                                  const std::vector<std::string>& output_names,
                                  const std::string& source, const std::string& header,
                                  bool ensure_row_contiguous, bool atomic_outputs) {
  return {std::make_shared<MetalTemplate>(name, input_names, output_names, source, header,
                                          atomic_outputs),
          ensure_row_contiguous, /*shared_memory=*/0};
}

std::vector<array> precompiled_cuda_kernel(
    const std::string& name, const std::string& compiled_source, const std::vector<array>& inputs,
    const std::vector<Shape>& output_shapes, const std::vector<Dtype>& output_dtypes,
    const std::vector<ScalarArg>& scalars, ThreadCounts grid, ThreadCounts threadgroup,
    int shared_memory, std::optional<double> init_value, bool ensure_row_contiguous,
    StreamOrDevice s) {
  CustomKernel kernel;
  kernel.is_precompiled = true;
  check_identifier(kernel.op(), "The kernel's name", name);
  check_shared_memory(kernel.op(), shared_memory);
  check_outputs(kernel.op(), output_shapes, output_dtypes);
  set_cuda_launch(kernel, grid, threadgroup);
  kernel.name = name;
  kernel.code = std::make_shared<std::string>(compiled_source);
  kernel.entry = name;
  kernel.parameters.reserve(inputs.size() + output_shapes.size() + scalars.size());
  for (uint32_t i = 0; i < inputs.size(); ++i) kernel.parameters.push_back({Kind::input, i});
  for (uint32_t i = 0; i < output_shapes.size(); ++i) {
    kernel.parameters.push_back({Kind::output, i});
  }
  for (const ScalarArg scalar : scalars) kernel.parameters.push_back(parameter_for(scalar));
  kernel.shared_bytes = shared_memory;
  kernel.init_value = init_value;
  return apply_kernel(kernel, inputs, ensure_row_contiguous, output_shapes, output_dtypes, s);
}

}  // namespace mlx_like::fast
