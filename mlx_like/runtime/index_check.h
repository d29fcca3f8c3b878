#pragma once

#include <memory>

#include "mlx_like/runtime/buffer.h"

namespace mlx_like {

/// The verdict on the indices of one gather or scatter, which a kernel gives in a StatusWord.
class IndexCheck {
 public:
  /// The word's writer has been queued. `op` lives as long as the process.
  IndexCheck(BufferRef word, std::string_view op, int64_t extent)
      : fence_(word->ready()), word_(std::move(word)), op_(op), extent_(extent) {}

  const FenceRef& fence() const { return fence_; }

  /// Null if the indices were good. The fence must be done.
  FailureRef failure();

 private:
  const FenceRef fence_;
  BufferRef word_;
  const std::string_view op_;
  const int64_t extent_;
  FailureRef failure_;
};

using IndexCheckRef = std::shared_ptr<IndexCheck>;

}  // namespace mlx_like
