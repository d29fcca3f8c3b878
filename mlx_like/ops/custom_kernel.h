// Users' own CUDA and Metal kernels, as lazy ops. They run on GPU streams only, and have no
// gradient.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like::fast {

/// A value or a type that the kernel is compiled for, and a list of them with their names.
using TemplateArg = std::variant<int, bool, Dtype>;
using TemplateArgs = std::vector<std::pair<std::string, TemplateArg>>;
/// A number that a precompiled kernel gets by value.
using ScalarArg = std::variant<bool, int, float>;

/// Threads along x, y and z.
using ThreadCounts = std::tuple<int, int, int>;

class KernelTemplate;

/// What `cuda_kernel` and `metal_kernel` return. Copies are cheap, and any thread may call it.
class CustomKernelFunction {
 public:
  /// The lazy outputs. The kernel is compiled when it first runs with these dtypes and template
  /// arguments, and a compile error reaches whoever reads the outputs.
  ///
  /// `grid` counts threads. It is covered by whole blocks of `threadgroup` threads, or of fewer
  /// along an axis where the grid has fewer. The outputs are uninitialised unless `init_value`
  /// fills them. `verbose` prints the generated source.
  std::vector<array> operator()(const std::vector<array>& inputs,
                                const std::vector<Shape>& output_shapes,
                                const std::vector<Dtype>& output_dtypes, ThreadCounts grid,
                                ThreadCounts threadgroup, const TemplateArgs& template_args = {},
                                std::optional<double> init_value = std::nullopt,
                                bool verbose = false, StreamOrDevice s = {}) const;

  /// The name of the function that made it.
  const char* op() const;

  /// For those two functions.
  CustomKernelFunction(std::shared_ptr<const KernelTemplate> text, bool ensure_row_contiguous,
                       int shared_memory);

 private:
  std::shared_ptr<const KernelTemplate> text_;
  bool ensure_row_contiguous_;
  int shared_memory_;
};

/// A kernel whose body is `source`, in which each input and output is a pointer of its name. For an
/// input `x`, the body may also use `x_shape`, `x_strides` and `x_ndim`. `header` comes before the
/// kernel, and `shared_memory` is each block's dynamic shared memory in bytes.
CustomKernelFunction cuda_kernel(const std::string& name,
                                 const std::vector<std::string>& input_names,
                                 const std::vector<std::string>& output_names,
                                 const std::string& source, const std::string& header = "",
                                 bool ensure_row_contiguous = true, int shared_memory = 0);

/// The same for a body in Apple's Metal Shading Language, which runs on the CUDA GPU. Exactly the
/// grid's threads run. An input of rank 0 is a reference, not a pointer, and with `atomic_outputs`
/// the outputs point to `atomic<T>`.
CustomKernelFunction metal_kernel(const std::string& name,
                                  const std::vector<std::string>& input_names,
                                  const std::vector<std::string>& output_names,
                                  const std::string& source, const std::string& header = "",
                                  bool ensure_row_contiguous = true, bool atomic_outputs = false);

/// The lazy outputs of the kernel whose symbol is `name` in a cubin, a fatbin or PTX. It receives
/// the inputs' addresses, then the outputs', then the scalars. The rest is as for `cuda_kernel`.
std::vector<array> precompiled_cuda_kernel(
    const std::string& name, const std::string& compiled_source, const std::vector<array>& inputs,
    const std::vector<Shape>& output_shapes, const std::vector<Dtype>& output_dtypes,
    const std::vector<ScalarArg>& scalars, ThreadCounts grid, ThreadCounts threadgroup,
    int shared_memory = 0, std::optional<double> init_value = std::nullopt,
    bool ensure_row_contiguous = false, StreamOrDevice s = {});

}  // namespace mlx_like::fast
