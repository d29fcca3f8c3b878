#include "backend/cuda/driver/stream.h"

namespace mlx_like::cuda {

CudaStream::CudaStream(Gpu& gpu) : gpu_(gpu) {
  const ContextScope scope(gpu);
  check(driver().cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
}

CudaStream::~CudaStream() { driver().cuStreamDestroy(stream_); }

void CudaStream::synchronize() const {
  const ContextScope scope(gpu_);
  check(driver().cuStreamSynchronize(stream_), "cuStreamSynchronize");
}

}  // namespace mlx_like::cuda
