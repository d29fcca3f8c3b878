// Each device's cuDNN handles and plans.
#pragma once

#include <functional>
#include <vector>

#include "backend/cuda/libraries/cudnn/api.h"
#include "backend/cuda/libraries/cudnn_plan.h"

namespace mlx_like::cuda {

/// One of a device's handles, for this thread alone, so a slow plan holds up no other stream.
class CudnnHandle {
 public:
  explicit CudnnHandle(Gpu& gpu);
  /// For launching on a stream.
  CudnnHandle(Gpu& gpu, CUstream stream);
  ~CudnnHandle();
  CudnnHandle(const CudnnHandle&) = delete;
  CudnnHandle& operator=(const CudnnHandle&) = delete;

  cudnnHandle_t get() const { return handle_; }
  /// The device's: 10 × major + minor.
  int compute_capability() const;

 private:
  Gpu& gpu_;
  cudnnHandle_t handle_;
};

/// Its first number tells the kinds of problem apart.
using PlanKey = std::vector<int64_t>;
inline constexpr int64_t kConvolutionKey = 0;
inline constexpr int64_t kAttentionKey = 1;

/// The device's plan for the problem that the key spells out. If `make` throws a DeviceError, that
/// is a refusal: the plan is null from then on, and the debug mode prints the reason.
std::shared_ptr<CudnnPlan> cached_plan(Gpu& gpu, const PlanKey& key,
                                       const std::function<std::shared_ptr<CudnnPlan>()>& make);

}  // namespace mlx_like::cuda
