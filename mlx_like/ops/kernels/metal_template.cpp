#include "mlx_like/ops/kernels/metal_template.h"

#include <array>

#include "mlx_like/base/error.h"
#include "mlx_like/ops/kernels/launch_shape.h"
#include "mlx_like/ops/kernels/metal_syntax.h"

namespace mlx_like::fast {
namespace {

constexpr std::array<std::string_view, kDtypeCount> kTypeNames = {
    "bool",    "uint8_t", "uint16_t",  "uint32_t",   "uint64_t", "int8_t", "int16_t",
    "int32_t", "int64_t", "float16_t", "bfloat16_t", "float",    "double", "complex64_t"};

/// Metal runs any threadgroup of up to 1,024 threads, so the compiler must leave registers for all.
/// A block of 256 can already have the most that a thread can use.
int launch_bound(ThreadCounts group) {
  const int threads = std::get<0>(group) * std::get<1>(group) * std::get<2>(group);
  return threads <= 256 ? 256 : threads <= 512 ? 512 : 1024;
}

}  // namespace

MetalTemplate::MetalTemplate(const std::string& name, std::vector<std::string> input_names,
                             std::vector<std::string> output_names, const std::string& source,
                             const std::string& header, bool atomic_outputs)
    : KernelTemplate(CustomKernel::Language::metal, name, std::move(input_names),
                     std::move(output_names), source, header),
      atomic_outputs_(atomic_outputs) {
  const MetalText text = translate_metal({header, source});
  header_ = users_text("header", text.header);
  source_ = users_text("source", text.source);
}

std::string_view MetalTemplate::type_name(Dtype dtype) const {
  return kTypeNames[static_cast<int>(dtype)];
}

std::string MetalTemplate::pointer_to(Kind kind, Dtype dtype) const {
  const std::string element(type_name(dtype));
  if (kind == Kind::input) return "const " + element + "*";
  return atomic_outputs_ ? "metal::atomic<" + element + ">*" : element + "*";
}

std::string MetalTemplate::body_for(const KernelArguments& arguments) const {
  const auto declare = [&](Kind kind, const std::string& name, Dtype dtype, bool is_scalar) {
    if (kind == Kind::shape) return "const int* " + name;
    if (kind == Kind::strides) return "const int64_t* " + name;
    if (kind == Kind::ndim) return "const int " + name;
    if (is_scalar) return "const " + std::string(type_name(dtype)) + "& " + name;
    return pointer_to(kind, dtype) + " " + name;
  };
  return concat("struct _Thread : internal::ThreadAttributes {\n",
                template_head(arguments.template_args), "__forceinline__ void _run(",
                join_parameters(arguments, declare), ") {\n", source_, "}\n};\n");
}

std::string MetalTemplate::kernel_for(const KernelArguments& arguments) const {
  // With a prefix, an input's name hides nothing that the call needs.
  const auto declare = [&](Kind kind, const std::string& name, Dtype dtype, bool) {
    if (kind == Kind::shape) return "const __grid_constant__ ::mlx_like::Shape _arg_" + name;
    if (kind == Kind::strides) return "const __grid_constant__ ::mlx_like::Strides _arg_" + name;
    if (kind == Kind::ndim) return "int _arg_" + name;
    return pointer_to(kind, dtype) + (kind == Kind::input ? " __restrict__ _arg_" : " _arg_") +
           name;
  };
  const auto pass = [](Kind kind, const std::string& name, Dtype, bool is_scalar) {
    if (kind == Kind::shape) return "_arg_" + name + ".data()";
    if (kind == Kind::strides) return "(const int64_t*)_arg_" + name + ".data()";
    return (kind == Kind::input && is_scalar ? "*_arg_" : "_arg_") + name;
  };
  return concat(
      "extern \"C\" __global__ void __launch_bounds__(", launch_bound(arguments.threadgroup), ") ",
      entry(), '(', join_parameters(arguments, declare),
      ",\n    uint _0, uint _1, uint _2, uint _3, uint _4, uint _5, uint _6, uint _7, "
      "uint _8) {\n  _Thread _thread;\n"
      "  if (!_thread.locate({_0, _1, _2}, {_3, _4, _5}, {_6, _7, _8})) return;\n"
      "  _thread._run",
      template_values(arguments.template_args), '(', join_parameters(arguments, pass), ");\n}\n");
}

std::string MetalTemplate::source_for(const KernelArguments& arguments) const {
  return concat("#include \"backend/cuda/kernels/metal/prelude.cuh\"\nnamespace mlx_like::msl {\n",
                header_, body_for(arguments), kernel_for(arguments), "}\n");
}

void MetalTemplate::set_launch(CustomKernel& kernel, const KernelArguments& arguments) const {
  set_metal_launch(kernel, arguments.grid, arguments.threadgroup);
}

}  // namespace mlx_like::fast
