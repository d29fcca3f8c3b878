#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <string>

#include "backend/cuda/driver/api.h"

namespace mlx_like::cuda {

/// One device. It lives until the process ends, and any thread may use it.
class Gpu {
 public:
  /// Neither of these starts a device. Both throw DeviceError if there is no usable driver.
  static int count();
  static Gpu& at(int index);

  /// The device that runs a stream. A default stream is that of the thread's current context, or
  /// of device 0 if it has none.
  static Gpu& of(CUstream stream);

  int index() const { return index_; }
  CUdevice handle() const { return handle_; }
  int attribute(CUdevice_attribute attribute) const;
  std::string name() const;
  size_t total_memory() const;
  int multiprocessor_count() const { return multiprocessor_count_; }

  /// 10 × major + minor: 90 for an H100.
  int compute_capability() const { return compute_capability_; }
  /// Throws DeviceError if that is below 8.0.
  void check_supported() const;

  /// The primary context, which the CUDA runtime uses too. The first call creates it.
  CUcontext context();
  /// Makes that context current on this thread, and returns the one that was.
  CUcontext make_current();

 private:
  explicit Gpu(int index);

  int index_;
  CUdevice handle_ = 0;
  int compute_capability_ = 0;
  int multiprocessor_count_ = 0;
  std::mutex starting_;
  std::atomic<CUcontext> context_ = nullptr;
};

/// Makes a device's context current on this thread until the scope ends.
class ContextScope {
 public:
  explicit ContextScope(Gpu& gpu);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  CUcontext inner_;
  CUcontext outer_;
};

}  // namespace mlx_like::cuda
