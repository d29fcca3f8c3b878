// CUDA devices and their contexts.
#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <string>

#include "backend/cuda/driver/api.h"
#include "backend/cuda/driver/card.h"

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
  static Gpu& of(CUcontext context);

  /// Host memory is pinned for all devices through any one. This one is in use already, if any is,
  /// so that a process that keeps to its own GPU takes no memory on another.
  static Gpu& for_host_memory();

  /// What the driver says of it. None of these starts the device.
  int index() const { return index_; }
  CUdevice handle() const { return handle_; }
  int attribute(CUdevice_attribute attribute) const;
  std::string name() const;
  size_t total_memory() const;
  int multiprocessor_count() const { return multiprocessor_count_; }

  /// Kernels are chosen and sized by these, which follow MLX_LIKE_ACT_AS. Card describes them.
  const Card& card() const { return card_; }
  int compute_capability() const { return card_.compute_capability; }
  uint32_t shared_bytes_per_block() const { return card_.shared_bytes_per_block; }
  uint32_t shared_bytes_per_multiprocessor() const { return card_.shared_bytes_per_multiprocessor; }
  int threads_per_multiprocessor() const { return card_.threads_per_multiprocessor; }

  /// What machine code is made for, whichever card this one acts as.
  int real_compute_capability() const { return real_compute_capability_; }
  bool acts_as_another() const { return compute_capability() != real_compute_capability_; }
  /// Throws DeviceError if that is below 8.0.
  void check_supported() const;

  /// The primary context, which the CUDA runtime uses too. The first call creates it.
  CUcontext context();
  /// Does what a ContextScope does, for good. The calling thread is the runtime's own.
  void take_thread();

 private:
  explicit Gpu(int index);

  int index_;
  CUdevice handle_ = 0;
  int real_compute_capability_ = 0;
  Card card_;
  int multiprocessor_count_ = 0;
  std::mutex starting_;
  std::atomic<CUcontext> context_ = nullptr;
};

/// Null if the thread has none.
CUcontext current_context();

/// Readies this thread for the driver until the scope ends: a device's context is current, and the
/// capture mode is relaxed, so that no call is refused by, or spoils, another framework's capture.
class ContextScope {
 public:
  /// With a device's primary context, or with the given one.
  explicit ContextScope(Gpu& gpu) : ContextScope(gpu.context()) {}
  explicit ContextScope(CUcontext context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  CUcontext inner_;
  CUcontext outer_;
  CUstreamCaptureMode outer_mode_;
};

}  // namespace mlx_like::cuda
