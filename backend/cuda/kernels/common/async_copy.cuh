// Copies from global to shared memory that pass through no register and do not hold the thread up.
// A thread starts copies, commits them as a group, and later waits for its own groups. Other
// threads see the bytes only after that wait and a barrier.
#pragma once

namespace mlx_like {

/// Starts copying kBytes, to which both addresses are aligned. Only the first `valid_bytes` are
/// read, and the rest are zeros.
template <int kBytes>
__forceinline__ void copy_async(void* shared, const void* global, int valid_bytes = kBytes) {
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16, "cp.async copies 4, 8 or 16 bytes");
  const auto to = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  const auto from = __cvta_generic_to_global(global);
  if constexpr (kBytes == 16) {
    // Only this size can bypass the L1 cache.
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(valid_bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes),
                 "r"(valid_bytes)
                 : "memory");
  }
}

/// Copies 16 bytes, and brings the rest of their line into the second-level cache.
__forceinline__ void copy_async_from_line(void* shared, const void* global, int valid_bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(
                   static_cast<unsigned>(__cvta_generic_to_shared(shared))),
               "l"(__cvta_generic_to_global(global)), "r"(valid_bytes)
               : "memory");
}

/// Makes one group of the copies that this thread has started since its last commit.
__forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all of this thread's groups but the latest kPending.
template <int kPending = 0>
__forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace mlx_like
