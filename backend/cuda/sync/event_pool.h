#pragma once

#include <cstddef>

#include "backend/cuda/driver/device.h"

namespace mlx_like::cuda {

/// Borrows a driver event from the pool of its device and flags. Any thread may take or return
/// one, and returning never calls the driver. It may still carry its last borrower's record.
class CudaEventHandle {
 public:
  /// `flags` are cudaEventCreateWithFlags's.
  CudaEventHandle(int device, unsigned flags);
  ~CudaEventHandle();
  CudaEventHandle(CudaEventHandle&& other) noexcept;
  CudaEventHandle& operator=(CudaEventHandle&& other) noexcept;

  /// Null once it has been moved from.
  CUevent get() const { return event_; }
  Gpu& gpu() const { return *gpu_; }
  int device() const { return gpu_->index(); }
  unsigned flags() const { return flags_; }

 private:
  Gpu* gpu_;
  unsigned flags_;
  CUevent event_;
};

/// Creates this many more events in a pool, ahead of their use.
void stock_events(int device, unsigned flags, size_t amount);

}  // namespace mlx_like::cuda
