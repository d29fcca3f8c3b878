#pragma once

#include <atomic>

#include "mlx_like/runtime/host/failure.h"

namespace mlx_like {

/// The driver cannot cross a fork. So if the parent had opened it, the child has no GPU, nor any
/// value that lay in device or pinned memory.
class Fork {
 public:
  /// Whether this process, or one that it was forked from, has opened the driver.
  static bool is_driver_open() { return driver_open_; }
  static void note_driver_opened() { driver_open_ = true; }

  /// Whether this process is such a child.
  static bool lost_the_gpu() { return gpu_failure_ != nullptr; }
  static void lose_the_gpu(FailureRef why) { gpu_failure_ = new FailureRef(std::move(why)); }
  /// The GPU must be lost.
  static const FailureRef& gpu_failure() { return *gpu_failure_; }
  /// Throws that failure, if there is one.
  static void check_gpu_usable() {
    if (lost_the_gpu()) gpu_failure()->raise();
  }

 private:
  static inline std::atomic<bool> driver_open_ = false;
  static inline const FailureRef* gpu_failure_ = nullptr;
};

}  // namespace mlx_like
