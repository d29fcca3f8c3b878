#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "mlx_like/ops/custom_kernel.h"
#include "mlx_like/runtime/custom_kernel.h"

namespace mlx_like::fast {

/// Throws unless `name` is a C identifier, which is what makes it safe to paste into code. `role`
/// begins the error's sentence.
void check_identifier(std::string_view op, std::string_view role, std::string_view name);

/// What a call adds to a kernel's text.
struct KernelArguments {
  std::span<const array> inputs;
  std::span<const Dtype> output_dtypes;
  TemplateArgs template_args = {};
  ThreadCounts grid = {1, 1, 1};
  ThreadCounts threadgroup = {1, 1, 1};
};

/// The text of a user's kernel, which lacks only a call's arguments. Each language has a subclass.
/// The generated source relies on backend/cuda/kernels/common/custom.cuh, which the compiler reads
/// first.
class KernelTemplate {
 public:
  virtual ~KernelTemplate() = default;

  /// The public op that errors name.
  const char* op() const { return blank_.op(); }

  /// The kernel's whole source, parameters and blocks. Throws if the arguments do not fit it.
  CustomKernel instantiate(const KernelArguments& arguments) const;

 protected:
  using Kind = CustomKernel::Parameter::Kind;

  KernelTemplate(CustomKernel::Language language, const std::string& name,
                 std::vector<std::string> input_names, std::vector<std::string> output_names,
                 std::string_view source, std::string_view header);

  /// The kernel's symbol.
  const std::string& entry() const { return blank_.entry; }

  /// The parameters in order, separated by commas, each as `format` writes it from its kind, its
  /// name, its array's dtype, and whether that is an input of rank 0.
  template <class Format>
  std::string join_parameters(const KernelArguments& arguments, const Format& format) const {
    std::string text;
    for (size_t i = 0; i < parameter_names_.size(); ++i) {
      const auto [kind, index] = blank_.parameters[i];
      const bool is_output = kind == Kind::output;
      text += i == 0 ? "\n    " : ",\n    ";
      text += format(kind, parameter_names_[i],
                     is_output ? arguments.output_dtypes[index] : arguments.inputs[index].dtype(),
                     !is_output && arguments.inputs[index].ndim() == 0);
    }
    return text;
  }

  /// "template <typename T, int N>\n" and "< float, 3 >", or nothing if there are no arguments.
  static std::string template_head(const TemplateArgs& args);
  std::string template_values(const TemplateArgs& args) const;

  /// The compiler then counts lines within `part`.
  static std::string users_text(std::string_view label, std::string_view part);

 private:
  virtual std::string_view type_name(Dtype dtype) const = 0;
  virtual std::string source_for(const KernelArguments& arguments) const = 0;
  virtual void set_launch(CustomKernel& kernel, const KernelArguments& arguments) const = 0;

  void add_parameter(Kind kind, size_t index, std::string name);
  bool has_parameter(std::string_view name) const;
  void check_arguments(const KernelArguments& arguments) const;

  /// What all calls share.
  CustomKernel blank_;
  std::vector<std::string> input_names_;
  std::vector<std::string> output_names_;
  std::vector<std::string> parameter_names_;
};

}  // namespace mlx_like::fast
