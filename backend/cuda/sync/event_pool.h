// The pools behind CudaEvent.
#pragma once

#include <cstddef>

#include "backend/cuda/driver/device.h"

namespace mlx_like::cuda {

/// Borrows a driver event from the pool of its device and flags. Any thread may take or return
/// one, and returning never calls the driver. It may still carry its last borrower's record.
class CudaEventHandle {
 public:
  /// `flags` are cudaEventCreateWithFlags's.
  CudaEventHandle(int device, unsigned flags);
  ~CudaEventHandle();
  CudaEventHandle(CudaEventHandle&& other) noexcept;
  CudaEventHandle& operator=(CudaEventHandle&& other) noexcept;

  /// Null once it has been moved from.
  CUevent get() const { return event_; }
  /// Those of its pool.
  Gpu& gpu() const { return *gpu_; }
  int device() const { return gpu_->index(); }
  unsigned flags() const { return flags_; }

  /// These are about the last record, and throw DeviceError if the device has died.
  void wait() const;
  bool completed() const;

 private:
  Gpu* gpu_;
  unsigned flags_;
  CUevent event_;
};

/// Has a pool create events ahead of their use, unless it has this many beyond those that are in
/// use or that other reserves ask for. Destroying it never calls the driver.
class EventReserve {
 public:
  /// `flags` name the pool.
  EventReserve(Gpu& gpu, unsigned flags, size_t amount);
  ~EventReserve();
  EventReserve(const EventReserve&) = delete;
  EventReserve& operator=(const EventReserve&) = delete;

 private:
  Gpu& gpu_;
  unsigned flags_;
  size_t amount_;
};

}  // namespace mlx_like::cuda
