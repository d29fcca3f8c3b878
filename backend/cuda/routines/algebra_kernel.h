#pragma once

#include <memory>
#include <string_view>

#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/jit/kernel_text.h"
#include "backend/cuda/kernels/algebra/parameters.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {

/// A function of kernels/algebra/algebra.cuh as a kernel. It is compiled only if it is used.
template <class Parameters>
class AlgebraKernel {
 public:
  AlgebraKernel(Gpu& gpu, std::string_view function, std::string_view parameters, Dtype dtype)
      : gpu_(gpu), function_(function), parameters_(parameters), dtype_(dtype) {}

  void warm() {
    if (kernel_) return;
    const KernelText text{
        .header = "algebra/algebra.cuh",
        .bounds = "kAlgebraThreads",
        .parameters = std::string(parameters_),
        .body =
            concat("  const int64_t item = int64_t{blockIdx.x} * kAlgebraThreads + threadIdx.x;\n",
                   "  if (item < p.count) ", function_, '<', type_of(dtype_), ">(p, item);\n")};
    kernel_ = Kernel::find(gpu_, text.source());
  }

  void launch(const Launch& launch, const Parameters& parameters) {
    warm();
    const Grid grid{.blocks_x = checked_blocks(ceil_div(parameters.count, kAlgebraThreads)),
                    .threads_x = kAlgebraThreads};
    kernel_->launch_with(launch, grid, parameters);
  }

 private:
  Gpu& gpu_;
  std::string_view function_, parameters_;
  Dtype dtype_;
  std::shared_ptr<Kernel> kernel_;
};

}  // namespace mlx_like::cuda
