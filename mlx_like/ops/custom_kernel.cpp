#include "mlx_like/ops/custom_kernel.h"

#include <algorithm>
#include <bit>
#include <cstdio>

#include "mlx_like/base/error.h"
#include "mlx_like/ops/nodes/action.h"
#include "mlx_like/ops/parts/kernel_template.h"
#include "mlx_like/runtime/devices.h"

namespace mlx_like::fast {
namespace {

using Kind = CustomKernel::Parameter::Kind;

// Every CUDA device has these limits.
constexpr int64_t kMaxThreadsInBlock = 1024;
constexpr int64_t kMaxThreadsAlongZ = 64;
constexpr int64_t kMaxBlocksAlongYOrZ = 65535;

Shape as_shape(ThreadCounts counts) {
  return {std::get<0>(counts), std::get<1>(counts), std::get<2>(counts)};
}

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

void set_launch(CustomKernel& kernel, ThreadCounts grid_counts, ThreadCounts group_counts) {
  const Shape grid = as_shape(grid_counts);
  const Shape group = as_shape(group_counts);
  int64_t block_size = 1;
  for (size_t axis = 0; axis < 3; ++axis) {
    if (grid[axis] < 0) fail(kernel.op(), "The grid ", grid, " has a negative count of threads.");
    if (group[axis] < 1) {
      fail(kernel.op(), "The threadgroup ", group, " needs at least one thread along each axis.");
    }
    block_size *= group[axis];
    if (block_size > kMaxThreadsInBlock || group[2] > kMaxThreadsAlongZ) {
      fail(kernel.op(), "The threadgroup ", group, " is too large: it may have ",
           kMaxThreadsInBlock, " threads in all, and ", kMaxThreadsAlongZ, " along z.");
    }
    const int64_t blocks = (grid[axis] + group[axis] - 1) / group[axis];
    if (axis > 0 && blocks > kMaxBlocksAlongYOrZ) {
      fail(kernel.op(), "The grid ", grid, " needs ", blocks, " threadgroups of ", group, " along ",
           "xyz"[axis], ", where CUDA allows ", kMaxBlocksAlongYOrZ, ". Put the long axis first.");
    }
    kernel.blocks[axis] = static_cast<uint32_t>(blocks);
    kernel.threads[axis] = static_cast<uint32_t>(std::min(grid[axis], group[axis]));
  }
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

std::vector<array> CustomKernelFunction::operator()(const std::vector<array>& inputs,
                                                    const std::vector<Shape>& output_shapes,
                                                    const std::vector<Dtype>& output_dtypes,
                                                    ThreadCounts grid, ThreadCounts threadgroup,
                                                    const TemplateArgs& template_args,
                                                    std::optional<double> init_value, bool verbose,
                                                    StreamOrDevice s) const {
  CustomKernel kernel;
  check_outputs(kernel.op(), output_shapes, output_dtypes);
  set_launch(kernel, grid, threadgroup);
  kernel.name = text_->name();
  kernel.code =
      std::make_shared<std::string>(text_->instantiate(inputs, output_dtypes, template_args));
  kernel.entry = text_->entry();
  kernel.parameters = text_->parameters();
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
  return {std::make_shared<KernelTemplate>(name, input_names, output_names, source, header),
          ensure_row_contiguous, shared_memory};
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
  set_launch(kernel, grid, threadgroup);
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
