#pragma once

#include <memory>
#include <span>

#include "backend/cuda/driver/device.h"
#include "mlx_like/runtime/backend.h"

namespace mlx_like::cuda {

/// A partition. Its streams take the primary context's kernels, memory and events, so it is never
/// made current.
class GreenContext final : public Partition {
 public:
  /// The resources come from one split by the driver.
  GreenContext(Gpu& gpu, std::span<CUdevResource> resources);
  /// Destroying a context may wait for the device, so this leaves it to `destroy_dropped`.
  ~GreenContext() override;
  GreenContext(const GreenContext&) = delete;
  GreenContext& operator=(const GreenContext&) = delete;

  static int live_count(Gpu& gpu);
  static void destroy_dropped(Gpu& gpu);

  int multiprocessor_count() const override { return multiprocessor_count_; }
  Gpu& gpu() const { return gpu_; }
  CUgreenCtx handle() const { return handle_; }
  /// The same, for calls that take a CUcontext.
  CUcontext context() const;

 private:
  Gpu& gpu_;
  CUgreenCtx handle_ = nullptr;
  int multiprocessor_count_ = 0;
};

int multiprocessor_count_of(CUgreenCtx green);

}  // namespace mlx_like::cuda
