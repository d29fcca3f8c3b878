#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/cuda/jit/kernel.h"

namespace mlx_like::cuda {

/// Collects independent elementwise steps, such as an optimizer's updates, and launches each kernel
/// once for up to kBatchSize of them.
class Batches {
 public:
  /// Whether a step is small enough in its parameters, and in its threads.
  static bool can_take(size_t words, int64_t threads);

  /// The kernel is of a batched variant, and outlives the next `launch`.
  void add(Kernel& kernel, int64_t threads, std::span<const uint64_t> parameters);

  /// Launches all that have been added, and forgets them.
  void launch(const Launch& launch);

 private:
  struct Batch {
    Kernel* kernel;
    size_t step_words;
    std::vector<uint32_t> ends = {};
    std::vector<uint64_t> steps = {};
  };

  std::vector<Batch> batches_;
};

}  // namespace mlx_like::cuda
