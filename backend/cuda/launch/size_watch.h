#pragma once

#include <cstdint>

namespace mlx_like::cuda {

/// Tells a launcher when its step turns out to change in size, as a prompt's steps do. More sizes
/// are then likely, and it speculates on their kernels (Kernel::speculate).
class SizeWatch {
 public:
  /// True once: for the first size that differs from the one before. No size is 0.
  bool sees_first_change(int64_t size) {
    if (last_ == size || has_changed_) return false;
    has_changed_ = last_ != 0;
    last_ = size;
    return has_changed_;
  }

 private:
  int64_t last_ = 0;
  bool has_changed_ = false;
};

}  // namespace mlx_like::cuda
