// Stands in for the parts whose headers the build did not find.
#include "backend/cuda/libraries/cudnn_plan.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {

#ifndef MLX_LIKE_HAS_CUDNN
std::shared_ptr<CudnnPlan> cudnn_plan(Gpu& /*gpu*/, const Convolution& /*convolution*/) {
  return nullptr;
}

std::string cudnn_description() {
  fail<DeviceError>("cuda", "This build had no cuDNN headers. Set CUDNN_ROOT, and build again.");
}
#endif

#ifndef MLX_LIKE_HAS_CUDNN_FRONTEND
std::shared_ptr<CudnnPlan> cudnn_plan(Gpu& /*gpu*/, const AttentionProblem& /*problem*/) {
  return nullptr;
}
#endif

}  // namespace mlx_like::cuda
