// What the rest of the plugin sees of cuDNN. The folder cudnn/ has all that needs its headers.
#pragma once

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "mlx_like/base/dtype.h"

namespace mlx_like {
struct Convolution;
}  // namespace mlx_like

namespace mlx_like::cuda {

class Gpu;

/// An engine for one problem on one device. It depends on the problem alone, and its results
/// repeat. Destroying one may wait for the device, so launchers keep none: they ask on each run.
class CudnnPlan {
 public:
  virtual ~CudnnPlan() = default;

  virtual size_t workspace_bytes() const = 0;

  /// Any threads may call it, with the device's context current.
  virtual void launch(CUstream stream, std::span<void* const> operands, void* workspace) = 0;
};

struct AttentionProblem {
  /// In the order of a plan's operands. The scale is a float on the host.
  enum Operand : uint8_t {
    queries,
    keys,
    values,
    result,
    result_cotangent,
    query_cotangent,
    key_cotangent,
    value_cotangent,
    totals,
    scale,
  };
  enum class Pass : uint8_t { forward, forward_with_totals, backward };

  Dtype dtype = bfloat16;
  Pass pass = Pass::forward;
  bool is_causal = false;
  int64_t batch = 0, heads = 0, key_heads = 0, length = 0, key_count = 0;
  int64_t width = 0, value_width = 0;
  /// Along the batch, the heads and the positions. The totals are row-major.
  std::array<std::array<int64_t, 3>, totals> strides = {};
};

// These come from a bounded cache, and are null if cuDNN is missing or has no engine to offer.

/// The operands are the image, the filter and the result.
std::shared_ptr<CudnnPlan> cudnn_plan(Gpu& gpu, const Convolution& convolution);
std::shared_ptr<CudnnPlan> cudnn_plan(Gpu& gpu, const AttentionProblem& problem);

/// Its version and path. Throws DeviceError if it cannot be had.
std::string cudnn_description();

}  // namespace mlx_like::cuda
