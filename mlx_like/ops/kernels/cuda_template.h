#pragma once

#include "mlx_like/ops/kernels/kernel_template.h"

namespace mlx_like::fast {

/// The text of a `cuda_kernel`.
class CudaTemplate final : public KernelTemplate {
 public:
  CudaTemplate(const std::string& name, std::vector<std::string> input_names,
               std::vector<std::string> output_names, std::string_view source,
               std::string_view header);

 private:
  std::string_view type_name(Dtype dtype) const override;
  std::string source_for(const KernelArguments& arguments) const override;
  void set_launch(CustomKernel& kernel, const KernelArguments& arguments) const override;

  std::string includes(const KernelArguments& arguments) const;

  std::string header_;
  std::string source_;
  /// Bit i is set if the text needs the toolkit's header number i.
  unsigned includes_;
};

}  // namespace mlx_like::fast
