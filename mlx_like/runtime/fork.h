#pragma once

#include "mlx_like/runtime/failure.h"

namespace mlx_like {

/// What a forked child keeps. Its CPU streams start new threads, and the work that was pending at
/// the fork fails. The driver cannot cross a fork, so if the parent had opened it, the child has no
/// GPU, nor any value that lay in device or pinned memory.
class Fork {
 public:
  static void install();
  static void note_driver_opened();

  static bool lost_the_gpu() { return gpu_failure_ != nullptr; }
  /// The GPU must be lost.
  static const FailureRef& gpu_failure() { return *gpu_failure_; }
  static void check_gpu_usable() {
    if (lost_the_gpu()) gpu_failure()->raise();
  }

 private:
  static void before();
  static void unlock_all();
  static void in_child();

  static inline const FailureRef* gpu_failure_ = nullptr;
};

}  // namespace mlx_like
