// Each of these runs as one thread. The words are an EventSlot's, in the host's memory.
#include <cstdint>
#include <cuda/atomic>

namespace {

using Word = cuda::atomic_ref<uint64_t, cuda::thread_scope_system>;
using Lock = cuda::atomic_ref<uint32_t, cuda::thread_scope_device>;

__device__ uint32_t raising = 0;

}  // namespace

extern "C" __global__ void wait_for_any_word(uint64_t* words, uint32_t count, uint64_t value) {
  uint32_t i = 0;
  while (Word(words[i]).load(cuda::memory_order_acquire) < value) i = i + 1 < count ? i + 1 : 0;
}

extern "C" __global__ void store_word(uint64_t* word, uint64_t value) {
#if __CUDA_ARCH__ >= 900
  // It may have started before the kernel ahead of it has ended.
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  Word(*word).store(value, cuda::memory_order_release);
}

// The bus may have no atomic maximum, so this device's streams take turns at a lock in its own
// memory. The holder is running and waits for nothing, so the lock always comes free.
extern "C" __global__ void raise_word(uint64_t* word, uint64_t value) {
  while (Lock(raising).exchange(1, cuda::memory_order_acquire) != 0) {
  }
  if (Word(*word).load(cuda::memory_order_relaxed) < value) {
    Word(*word).store(value, cuda::memory_order_release);
    // The host must not see this store after the next holder's.
    cuda::atomic_thread_fence(cuda::memory_order_seq_cst, cuda::thread_scope_system);
  }
  Lock(raising).store(0, cuda::memory_order_release);
}
