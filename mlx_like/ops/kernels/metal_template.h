#pragma once

#include "mlx_like/ops/kernels/kernel_template.h"

namespace mlx_like::fast {

/// The text of a `metal_kernel`, as CUDA C++ that includes backend/cuda/kernels/metal/prelude.cuh.
class MetalTemplate final : public KernelTemplate {
 public:
  MetalTemplate(const std::string& name, std::vector<std::string> input_names,
                std::vector<std::string> output_names, const std::string& source,
                const std::string& header, bool atomic_outputs);

 private:
  std::string_view type_name(Dtype dtype) const override;
  std::string source_for(const KernelArguments& arguments) const override;
  void set_launch(CustomKernel& kernel, const KernelArguments& arguments) const override;

  /// The type of a pointer to an input or an output.
  std::string pointer_to(Kind kind, Dtype dtype) const;
  std::string body_for(const KernelArguments& arguments) const;
  std::string kernel_for(const KernelArguments& arguments) const;

  std::string header_;
  std::string source_;
  bool atomic_outputs_;
};

}  // namespace mlx_like::fast
