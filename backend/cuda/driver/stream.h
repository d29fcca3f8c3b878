#pragma once

#include "backend/cuda/driver/device.h"

namespace mlx_like::cuda {

/// Owns a stream that does not synchronise with the default one. Its work may outlive it.
class CudaStream {
 public:
  explicit CudaStream(Gpu& gpu);
  ~CudaStream();
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  CUstream get() const { return stream_; }
  void synchronize() const;

 private:
  Gpu& gpu_;
  CUstream stream_ = nullptr;
};

}  // namespace mlx_like::cuda
