#pragma once

#include <memory>

#include "backend/cuda/jit/kernel.h"

namespace mlx_like::cuda {

/// Zeroes the start of the scratch. It is a generated kernel, so that a replay can hold it.
class Clearing {
 public:
  explicit Clearing(Gpu& gpu);

  /// Returns the words.
  uint64_t* launch(const Launch& launch, int64_t words);

 private:
  std::shared_ptr<Kernel> kernel_;
};

}  // namespace mlx_like::cuda
