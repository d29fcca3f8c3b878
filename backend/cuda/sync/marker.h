#pragma once

#include "backend/cuda/sync/event_pool.h"
#include "mlx_like/runtime/backend.h"

namespace mlx_like::cuda {

/// A pooled event that is recorded once. Unlike CudaEvent it leaves the context to its queue, which
/// has one current already, and whose default stream may be a green context's.
class CudaMarker final : public Marker {
 public:
  static constexpr unsigned kFlags = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING;

  CudaMarker(Gpu& gpu, CUstream stream) : event_(gpu.index(), kFlags) {
    check(driver().cuEventRecord(event_.get(), stream), "cuEventRecord");
  }

  bool completed() const override { return event_.completed(); }
  void wait() const override { event_.wait(); }

  /// Makes the stream's later work wait for the marker.
  void hold_back(CUstream stream) const {
    check(driver().cuStreamWaitEvent(stream, event_.get(), CU_EVENT_WAIT_DEFAULT),
          "cuStreamWaitEvent");
  }

 private:
  CudaEventHandle event_;
};

}  // namespace mlx_like::cuda
