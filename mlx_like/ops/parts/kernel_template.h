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

/// The text of a `cuda_kernel`, which lacks only its dtypes and template arguments. The generated
/// source relies on backend/cuda/kernels/common/custom.cuh, which the compiler reads first.
class KernelTemplate {
 public:
  KernelTemplate(std::string name, std::vector<std::string> input_names,
                 std::vector<std::string> output_names, std::string source, std::string header);

  const std::string& name() const { return name_; }
  /// The kernel's symbol.
  const std::string& entry() const { return entry_; }
  const std::vector<CustomKernel::Parameter>& parameters() const { return parameters_; }

  /// The whole source. Throws if the arguments do not fit the kernel's names.
  std::string instantiate(std::span<const array> inputs, std::span<const Dtype> output_dtypes,
                          const TemplateArgs& template_args) const;

 private:
  void add_parameter(CustomKernel::Parameter::Kind kind, size_t index, std::string name);
  bool has_parameter(std::string_view name) const;
  void check_arguments(std::span<const array> inputs, std::span<const Dtype> output_dtypes,
                       const TemplateArgs& template_args) const;

  std::string name_;
  std::string entry_;
  std::vector<std::string> input_names_;
  std::vector<std::string> output_names_;
  std::string source_;
  std::string header_;
  std::vector<CustomKernel::Parameter> parameters_;
  std::vector<std::string> parameter_names_;
  /// Bit i is set if the text needs the toolkit's header number i.
  unsigned includes_ = 0;
};

}  // namespace mlx_like::fast
