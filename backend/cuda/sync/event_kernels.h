#pragma once

#include <cstdint>
#include <span>

#include "backend/cuda/driver/device.h"

namespace mlx_like::cuda {

/// Launches the kernels of event_kernels.cu. The device's context must be current.
class EventKernels {
 public:
  /// The first call loads the kernels and runs each once, since a first launch waits for every
  /// parked stream, and so could never release one.
  static const EventKernels& of(Gpu& gpu);
  explicit EventKernels(Gpu& gpu);

  /// Parks the stream until one of the words reaches the value.
  void wait(CUstream stream, std::span<uint64_t> words, uint64_t value) const;
  /// Raises a word that any streams of this device write.
  void raise(CUstream stream, uint64_t* word, uint64_t value) const;
  /// Sets a word that only this stream writes.
  void store(CUstream stream, uint64_t* word, uint64_t value) const;

 private:
  CUfunction wait_ = nullptr;
  CUfunction raise_ = nullptr;
  CUfunction store_ = nullptr;
  /// Whether `store` may start while the kernel before it ends, which hides its launch.
  bool overlaps_ = false;
};

}  // namespace mlx_like::cuda
