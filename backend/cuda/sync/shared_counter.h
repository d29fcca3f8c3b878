#pragma once

#include "backend/cuda/sync/atomic_event.h"
#include "mlx_like/runtime/backend.h"

namespace mlx_like::cuda {

/// The runtime keeps it until the runs that wait for it are done, so they need no `keep_for`.
class CudaCounter final : public SharedCounter {
 public:
  explicit CudaCounter(int device) : event_(device) {}

  void raise(uint64_t value) override { event_.signal(value); }
  uint64_t* word() const { return event_.host_word(); }

 private:
  AtomicEvent event_;
};

}  // namespace mlx_like::cuda
