#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "backend/cuda/driver/device.h"

namespace mlx_like::cuda {

/// The device's one T. The first call makes it from the Gpu, with that device's context current;
/// if that throws, the next call tries again. It is never destroyed.
template <class T>
T& per_device(Gpu& gpu) {
  struct Entry {
    std::mutex making;
    std::atomic<T*> value = nullptr;
  };
  static auto& entries = *new std::vector<Entry>(Gpu::count());

  Entry& entry = entries[gpu.index()];
  if (T* value = entry.value.load(std::memory_order_acquire)) return *value;
  const std::lock_guard lock(entry.making);
  if (entry.value.load() == nullptr) {
    const ContextScope scope(gpu);
    entry.value.store(new T(gpu));
  }
  return *entry.value.load();
}

}  // namespace mlx_like::cuda
