// Copies of contiguous bytes into shared memory by the copy engine, from compute capability 9.0 on.
#pragma once

#include "mlx_like/base/numeric_types.h"

namespace mlx_like::cuda {

/// An mbarrier, in shared memory. A phase ends when all its arrivals and expected bytes are in.
class PhasedBarrier {
 public:
  /// By one thread, before a barrier of the block.
  __forceinline__ void initialise(uint32_t arrivals) {
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], %1;\n"
        "fence.proxy.async.shared::cta;" ::"r"(address()),
        "r"(arrivals)
        : "memory");
  }

  __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  __forceinline__ void arrive_and_expect(uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  /// Starts a copy whose bytes count towards this phase. All three are multiples of 16.
  __forceinline__ void start_copy(void* shared, const void* global, uint32_t bytes) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(static_cast<uint32_t>(__cvta_generic_to_shared(shared))),
        "l"(__cvta_generic_to_global(global)), "r"(bytes), "r"(address())
        : "memory");
  }

  /// Waits for the end of a phase, which is the present one or the one before. They count from 0.
  __forceinline__ void wait(uint32_t phase) const {
    asm volatile(
        "{ .reg .pred ended;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again; }" ::"r"(address()),
        "r"(phase % 2)
        : "memory");
  }

 private:
  uint32_t address() const { return static_cast<uint32_t>(__cvta_generic_to_shared(&state_)); }

  uint64_t state_;
};

}  // namespace mlx_like::cuda
