#include "mlx_like/ops/kernels/cuda_template.h"

#include <array>

#include "mlx_like/base/error.h"
#include "mlx_like/ops/kernels/launch_shape.h"
#include "mlx_like/ops/kernels/predefined_names.h"

namespace mlx_like::fast {
namespace {

constexpr std::array<std::string_view, kDtypeCount> kTypeNames = {
    "bool",          "uint8_t",
    "uint16_t",      "uint32_t",
    "uint64_t",      "int8_t",
    "int16_t",       "int32_t",
    "int64_t",       "__half",
    "__nv_bfloat16", "float",
    "double",        "::cuda::std::complex<float>"};

/// A header of the toolkit. Some take a second to compile, so each is included only for a kernel
/// that has its dtype, or whose text holds one of its hints.
struct Include {
  std::string_view file;
  std::optional<Dtype> dtype;
  std::array<std::string_view, 2> hints;
};

constexpr std::array<Include, 6> kIncludes = {{
    {"cuda_fp16.h", float16, {"half"}},
    {"cuda_bf16.h", bfloat16, {"bfloat16"}},
    {"cooperative_groups.h", std::nullopt, {"cooperative_groups"}},
    {"cuda/std/complex", complex64, {"std::complex"}},
    {"cuda/std/limits", std::nullopt, {"std::numeric_limits"}},
    {"cuda/std/type_traits", std::nullopt, {"std::is_", "std::conditional"}},
}};

unsigned includes_for(Dtype dtype) {
  unsigned includes = 0;
  for (size_t i = 0; i < kIncludes.size(); ++i) {
    if (kIncludes[i].dtype == dtype) includes |= 1U << i;
  }
  return includes;
}

unsigned includes_for(std::string_view text) {
  unsigned includes = 0;
  for (size_t i = 0; i < kIncludes.size(); ++i) {
    for (const std::string_view hint : kIncludes[i].hints) {
      if (!hint.empty() && text.find(hint) != std::string_view::npos) includes |= 1U << i;
    }
  }
  return includes;
}

}  // namespace

CudaTemplate::CudaTemplate(const std::string& name, std::vector<std::string> input_names,
                           std::vector<std::string> output_names, std::string_view source,
                           std::string_view header)
    : KernelTemplate(CustomKernel::Language::cuda, name, std::move(input_names),
                     std::move(output_names), source, header),
      header_(predefined_names(source, header) +
              (header.empty() ? "" : users_text("header", header))),
      source_(users_text("source", source)),
      includes_(includes_for(source_) | includes_for(header_)) {}

std::string_view CudaTemplate::type_name(Dtype dtype) const {
  return kTypeNames[static_cast<int>(dtype)];
}

std::string CudaTemplate::includes(const KernelArguments& arguments) const {
  unsigned needed = includes_;
  for (const array& input : arguments.inputs) needed |= includes_for(input.dtype());
  for (const Dtype dtype : arguments.output_dtypes) needed |= includes_for(dtype);
  for (const auto& [name, value] : arguments.template_args) {
    if (const Dtype* dtype = std::get_if<Dtype>(&value)) needed |= includes_for(*dtype);
  }
  std::string text;
  for (size_t i = 0; i < kIncludes.size(); ++i) {
    if (((needed >> i) & 1U) != 0) text += concat("#include <", kIncludes[i].file, ">\n");
  }
  return text;
}

std::string CudaTemplate::source_for(const KernelArguments& arguments) const {
  // The kernel must not copy a table to index it, and the body takes a reference.
  const auto parameters = [&](bool of_kernel) {
    return join_parameters(arguments, [&](Kind kind, const std::string& name, Dtype dtype, bool) {
      if (kind == Kind::ndim) return "const int " + name;
      if (kind == Kind::input || kind == Kind::output) {
        return (kind == Kind::input ? "const " : "") + std::string(type_name(dtype)) + "* " + name;
      }
      const std::string table = kind == Kind::shape ? "::mlx_like::Shape" : "::mlx_like::Strides";
      return of_kernel ? "const __grid_constant__ " + table + " " + name
                       : "const " + table + "& " + name;
    });
  };
  const auto name_of = [](Kind, const std::string& name, Dtype, bool) { return name; };

  // The body is a function of its own, since a template cannot have an unmangled symbol.
  return concat(includes(arguments), header_, template_head(arguments.template_args),
                "static __device__ __forceinline__ void ", entry(), "_body(",
                parameters(/*of_kernel=*/false), ") {\n", source_,
                "}\n\nextern \"C\" __global__ void ", entry(), '(', parameters(/*of_kernel=*/true),
                ") {\n  ", entry(), "_body", template_values(arguments.template_args), '(',
                join_parameters(arguments, name_of), ");\n}\n");
}

void CudaTemplate::set_launch(CustomKernel& kernel, const KernelArguments& arguments) const {
  set_cuda_launch(kernel, arguments.grid, arguments.threadgroup);
}

}  // namespace mlx_like::fast
