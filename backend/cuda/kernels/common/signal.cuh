#pragma once

#include "backend/cuda/kernels/common/parameters.h"

namespace mlx_like::cuda {

/// Every thread calls this first. The host passes a counter only to a grid of one block.
///
/// The host writes the inputs while the kernel waits. So they must be read with plain loads, never
/// through __ldg or a __restrict__ pointer, whose loads are not coherent and may move up past this.
__forceinline__ void await_counter(const WaitParameters& wait) {
  if (wait.counter == nullptr) return;
  if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0) {
    uint64_t seen;
    do {
      asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(seen) : "l"(wait.counter) : "memory");
    } while (seen < wait.value);
  }
  // The barrier orders the whole block's loads after the one acquire.
  __syncthreads();
}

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
