// A barrier in shared memory at which some threads arrive and others wait, again and again, from
// compute capability 9.0 on.
#pragma once

#include "backend/cuda/kernels/hopper/tensor_map.h"
#include "mlx_like/base/numeric_types.h"

namespace mlx_like::cuda {

/// A handle on an mbarrier. A phase ends when all its arrivals and expected bytes are in.
class PhasedBarrier {
 public:
  PhasedBarrier() = default;
  __forceinline__ explicit PhasedBarrier(uint64_t* word)
      : address_(static_cast<uint32_t>(__cvta_generic_to_shared(word))) {}

  uint32_t address() const { return address_; }

  /// By one thread, before a barrier of all that use it.
  __forceinline__ void set_up(uint32_t arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address_), "r"(arrivals)
                 : "memory");
  }

  /// The same, where the copy engine takes part.
  __forceinline__ void set_up_for_bulk_copies(uint32_t arrivals) const {
    set_up(arrivals);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  __forceinline__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address_) : "memory");
  }

  /// One arrival for what all the lanes have done.
  __forceinline__ void arrive_as_warp() const {
    __syncwarp();
    if (threadIdx.x % 32 == 0) arrive();
  }

  /// At the barrier that has this place in a block of the cluster.
  __forceinline__ void arrive_in_block(uint32_t rank) const {
    asm volatile(
        "{ .reg .b32 other;\n"
        "mapa.shared::cluster.u32 other, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [other]; }" ::"r"(address_),
        "r"(rank)
        : "memory");
  }

  /// Arrives later, once the asynchronous copies that this thread has started are complete.
  __forceinline__ void arrive_with_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address_) : "memory");
  }

  __forceinline__ void arrive_and_expect(uint32_t bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address_),
                 "r"(bytes)
                 : "memory");
  }

  /// Has the copy engine bring bytes that count towards this phase. All three are multiples of 16.
  __forceinline__ void start_bulk_copy(void* shared, const void* global, uint32_t bytes) const {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(static_cast<uint32_t>(__cvta_generic_to_shared(shared))),
        "l"(__cvta_generic_to_global(global)), "r"(bytes), "r"(address_)
        : "memory");
  }

  /// The same for a box of a matrix's map, to this place and barrier in each of kBlocks blocks.
  template <int kBlocks>
  __forceinline__ void start_panel_copy(void* shared, const TensorMap& map, uint32_t column,
                                        uint32_t row) const {
    const auto to = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
    if constexpr (kBlocks == 1) {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
          "[%0], [%1, {%2, %3, 0, 0}], [%4];" ::"r"(to),
          "l"(&map), "r"(column), "r"(row), "r"(address_)
          : "memory");
    } else {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
          ".multicast::cluster [%0], [%1, {%2, %3, 0, 0}], [%4], %5;" ::"r"(to),
          "l"(&map), "r"(column), "r"(row), "r"(address_), "h"(uint16_t{(1 << kBlocks) - 1})
          : "memory");
    }
  }

  /// For the end of the current or the last phase, whichever has this parity. They count from 0.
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
