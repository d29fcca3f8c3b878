#include "backend/cuda/sync/cuda_event.h"

#include "mlx_like/base/error.h"

namespace mlx_like::cuda {

void CudaEvent::record(CUstream stream) {
  if (handle_.get() == nullptr) fail("CudaEvent", "An event that was moved from cannot record.");
  const ContextScope scope(handle_.gpu());
  check(driver().cuEventRecord(handle_.get(), stream), "cuEventRecord");
  recorded_ = true;
}

void CudaEvent::wait() const {
  if (has_record()) handle_.wait();
}

void CudaEvent::wait(CUstream stream) const {
  if (!has_record()) return;
  const ContextScope scope(Gpu::of(stream));
  check(driver().cuStreamWaitEvent(stream, handle_.get(), CU_EVENT_WAIT_DEFAULT),
        "cuStreamWaitEvent");
}

bool CudaEvent::completed() const { return !has_record() || handle_.completed(); }

}  // namespace mlx_like::cuda
