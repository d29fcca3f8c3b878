// Floats sent to the shared memory of another block of a cluster, from compute capability 9.0 on.
// The receiver counts them as they land. A barrier of the cluster would do too, but it fences all
// of the device's memory, which takes as long as a small kernel.
#pragma once

#include "backend/cuda/kernels/hopper/phased_barrier.cuh"

namespace mlx_like::cuda {

/// A kernel has one, and fills it once.
class ClusterInbox {
 public:
  /// Every thread of the cluster calls this and then `wait_for_the_others`, before any sends.
  __forceinline__ void expect(int floats) {
    __shared__ uint64_t counter;
    counter_ = PhasedBarrier(&counter);
    if (threadIdx.x == 0) {
      counter_.set_up(1);
      asm volatile(
          "mbarrier.arrive.expect_tx.relaxed.cta.shared::cta.b64 _, [%0], %1;\n"
          "fence.mbarrier_init.release.cluster;" ::"r"(counter_.address()),
          "r"(4 * floats)
          : "memory");
    }
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  }

  __forceinline__ void wait_for_the_others() const {
    asm volatile("barrier.cluster.wait;" ::: "memory");
  }

  /// `to` is the same place in this block's shared memory, at a multiple of 16 bytes.
  __forceinline__ void send(int rank, float* to, float4 values) const {
    asm volatile(
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
        "[%0], {%1, %2, %3, %4}, [%5];" ::"r"(in_block(rank, address_of(to))),
        "f"(values.x), "f"(values.y), "f"(values.z), "f"(values.w),
        "r"(in_block(rank, counter_.address()))
        : "memory");
  }

  /// For all that the block expects. If that is anything, it must not end before.
  __forceinline__ void wait() const {
    uint32_t is_full = 0;
    while (is_full == 0) {
      asm volatile(
          "{ .reg .pred full;\n"
          "mbarrier.try_wait.parity.shared::cta.b64 full, [%1], 0;\n"
          "selp.u32 %0, 1, 0, full; }"
          : "=r"(is_full)
          : "r"(counter_.address())
          : "memory");
    }
  }

 private:
  static uint32_t address_of(const void* shared) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  }

  static uint32_t in_block(int rank, uint32_t own) {
    uint32_t other;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(other) : "r"(own), "r"(rank));
    return other;
  }

  PhasedBarrier counter_;
};

}  // namespace mlx_like::cuda
