// Programmatic dependent launch. Before compute capability 9.0 kernels do
// not overlap, and none of this has any effect.
#pragma once

#include "backend/cuda/kernels/common/parameters.h"

namespace mlx_like::cuda {

/// Has this multiprocessor's cache forget what other ones may have overwritten.
__forceinline__ void drop_stale_lines() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.acquire.gpu;" ::: "memory");
#endif
}

/// A kernel's first statement.
__forceinline__ void begin([[maybe_unused]] Order order) {
#if __CUDA_ARCH__ >= 900
  if (order != Order::beside) return;
  asm volatile("griddepcontrol.launch_dependents;");
  // As a wait would. Later, it would wait for loads.
  drop_stale_lines();
#endif
}

/// The next kernel starts once all threads have called this, or ended.
__forceinline__ void let_next_start([[maybe_unused]] Order order) {
#if __CUDA_ARCH__ >= 900
  if (order == Order::after) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Returns once the kernel's inputs are complete. A second call costs next to nothing.
///
/// When a leading kernel lets the next one start, all before it are complete, so one that runs
/// beside it need not wait.
__forceinline__ void await_earlier([[maybe_unused]] Order order) {
#if __CUDA_ARCH__ >= 900
  if (order == Order::alone) return;
  if (order != Order::beside) asm volatile("griddepcontrol.wait;" ::: "memory");
  if (order == Order::leading) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Lives as long as a kernel's body. A kernel that runs beside another waits for it at its end, so
/// that to wait for it is to wait for both.
class InOrder {
 public:
  __forceinline__ explicit InOrder(Order order) : order_(order) { await_earlier(order); }

  __forceinline__ ~InOrder() {
#if __CUDA_ARCH__ >= 900
    if (order_ == Order::beside && (blockIdx.x | blockIdx.y | blockIdx.z) == 0) {
      asm volatile("griddepcontrol.wait;" ::: "memory");
    }
#endif
  }

 private:
  const Order order_;
};

/// Starts to bring a line into the second-level cache, which is coherent, so this is safe early.
__forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// The same for the whole vectors of a range, from compute capability 9.0 on.
__forceinline__ void prefetch([[maybe_unused]] const void* start, [[maybe_unused]] uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  if (bytes < 16) return;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(
                   reinterpret_cast<uint64_t>(start) / 16 * 16),
               "r"(bytes / 16 * 16));
#endif
}

}  // namespace mlx_like::cuda
