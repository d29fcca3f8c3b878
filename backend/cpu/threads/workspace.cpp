#include "backend/cpu/threads/workspace.h"

#include <pthread.h>

#include <cstdlib>
#include <new>

namespace mlx_like::cpu {
namespace {

constexpr size_t kCacheLine = 64;

// A thread_local with a destructor would be gone before the main thread's static destructors, which
// may still evaluate arrays. A key's destructor runs last, and only if its thread ends.
void free_at_thread_exit(void* memory) {
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    if (pthread_key_create(&created, std::free) != 0) throw std::bad_alloc();
    return created;
  }();
  pthread_setspecific(key, memory);
}

}  // namespace

std::byte* workspace(size_t bytes) {
  thread_local void* memory = nullptr;
  thread_local size_t capacity = 0;
  if (bytes > capacity) {
    const size_t rounded = (bytes / kCacheLine + 1) * kCacheLine;
    void* const larger = std::aligned_alloc(kCacheLine, rounded);
    if (larger == nullptr) throw std::bad_alloc();
    free_at_thread_exit(larger);
    std::free(memory);
    memory = larger;
    capacity = rounded;
  }
  return static_cast<std::byte*>(memory);
}

}  // namespace mlx_like::cpu
