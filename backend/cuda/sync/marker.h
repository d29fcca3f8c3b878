#pragma once

#include "backend/cuda/sync/event_pool.h"
#include "mlx_like/runtime/backend.h"
#include "mlx_like/runtime/host/polling.h"

namespace mlx_like::cuda {

/// A pooled event that is recorded once. Unlike CudaEvent it leaves the context to its queue, which
/// has one current already, and whose default stream may be a green context's.
class CudaMarker final : public Marker {
 public:
  /// An event that can wake a sleeper costs the stream 1.5 µs more, so `wait` polls instead.
  static constexpr unsigned kFlags = CU_EVENT_DISABLE_TIMING;

  CudaMarker(Gpu& gpu, CUstream stream) : event_(gpu.index(), kFlags) {
    check(driver().cuEventRecord(event_.get(), stream), "cuEventRecord");
  }

  bool completed() const override { return event_.completed(); }
  void wait() const override {
    for (const Clock::time_point start = Clock::now(); !completed();) sleep_after(start);
  }

  /// Makes the stream's later work wait for the marker.
  void hold_back(CUstream stream) const {
    check(driver().cuStreamWaitEvent(stream, event_.get(), CU_EVENT_WAIT_DEFAULT),
          "cuStreamWaitEvent");
  }

 private:
  CudaEventHandle event_;
};

}  // namespace mlx_like::cuda
