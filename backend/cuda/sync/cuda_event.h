// Order between CUDA streams, and from a stream to the host.
#pragma once

#include "backend/cuda/driver/toolkit.h"
#include "backend/cuda/sync/event_pool.h"

namespace mlx_like::cuda {

/// A point in a CUDA stream, held in a pooled driver event. It is move-only, and may be destroyed
/// while pending. Any threads may share it, but not during `record`. A CUstream is a cudaStream_t.
class CudaEvent {
 public:
  /// `flags` are cudaEventCreateWithFlags's. With cudaEventBlockingSync, `wait()` sleeps.
  explicit CudaEvent(int device = 0, unsigned flags = CU_EVENT_DISABLE_TIMING)
      : handle_(device, flags) {}

  /// Moves the point to after the work so far of a stream of this device.
  void record(CUstream stream);

  // An event that was never recorded has passed. These throw DeviceError if the device has died.

  /// Blocks the caller until the stream has passed the point.
  void wait() const;
  /// Makes the later work of a stream of any device wait for the point as it is now.
  void wait(CUstream stream) const;
  /// Whether the stream has passed the point. It does not wait.
  bool completed() const;

  /// The driver's event, for calls of your own.
  const CudaEventHandle& handle() const { return handle_; }

 private:
  bool has_record() const { return recorded_ && handle_.get() != nullptr; }

  CudaEventHandle handle_;
  bool recorded_ = false;
};

}  // namespace mlx_like::cuda
