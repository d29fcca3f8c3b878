// A barrier in shared memory at which some threads arrive and others wait, again and again.
#pragma once

#include "mlx_like/base/numeric_types.h"

namespace mlx_like::cuda {

class StageBarrier {
 public:
  __forceinline__ explicit StageBarrier(uint64_t* word)
      : address_(static_cast<uint32_t>(__cvta_generic_to_shared(word))) {}

  /// By one thread, before a barrier of the block. A phase ends with so many arrivals.
  __forceinline__ void set_up(uint32_t arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address_), "r"(arrivals)
                 : "memory");
  }

  __forceinline__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address_) : "memory");
  }

  /// Arrives later, once the asynchronous copies that this thread has started are complete.
  __forceinline__ void arrive_with_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address_) : "memory");
  }

  /// For the end of the current or the last phase, whichever has this parity.
  __forceinline__ void wait(uint32_t parity) const {
    asm volatile(
        "{ .reg .pred is_over;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 is_over, [%0], %1;\n"
        "@!is_over bra again; }" ::"r"(address_),
        "r"(parity)
        : "memory");
  }

 private:
  uint32_t address_;
};

}  // namespace mlx_like::cuda
