#pragma once

#include "backend/cuda/kernels/parameters.h"

namespace mlx_like::cuda {

/// Every thread calls this last. The host passes a counter only to a grid of one block.
__forceinline__ void raise_signal(const SignalParameters& signal) {
  if (signal.counter == nullptr) return;
  // The barrier orders the whole block's stores before the one release.
  __syncthreads();
  if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0) {
    asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(signal.counter), "l"(signal.value)
                 : "memory");
  }
}

}  // namespace mlx_like::cuda
