#include "backend/cuda/driver/stream.h"

#include <tuple>
#include <utility>

#include "mlx_like/base/error.h"

namespace mlx_like::cuda {

CudaStream::CudaStream(Gpu& gpu, int priority, CUgreenCtx green) : gpu_(gpu) {
  const ContextScope scope(gpu);
  if (green == nullptr) {
    check(driver().cuStreamCreateWithPriority(&stream_, CU_STREAM_NON_BLOCKING, priority),
          "cuStreamCreateWithPriority");
  } else {
    check(driver().cuGreenCtxStreamCreate(&stream_, green, CU_STREAM_NON_BLOCKING, priority),
          "cuGreenCtxStreamCreate");
  }
}

CudaStream::~CudaStream() { driver().cuStreamDestroy(stream_); }

void CudaStream::synchronize() const {
  const ContextScope scope(gpu_);
  check(driver().cuStreamSynchronize(stream_), "cuStreamSynchronize");
}

unsigned long long id_of(CUstream stream) {
  unsigned long long id = 0;
  check(driver().cuStreamGetId(stream, &id), "cuStreamGetId");
  return id;
}

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().cuStreamIsCapturing(stream, &status), "cuStreamIsCapturing");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void give_to_captured_graph(CUstream stream, std::shared_ptr<const void> object) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = nullptr;
  check(
      driver().cuStreamGetCaptureInfo(stream, &status, nullptr, &graph, nullptr, nullptr, nullptr),
      "cuStreamGetCaptureInfo");
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
    fail<DeviceError>("cuda", "The stream's capture has ended, or an earlier error has ",
                      "invalidated it. End it and capture again.");
  }

  using Holder = std::shared_ptr<const void>;
  auto holder = std::make_unique<Holder>(std::move(object));
  const CUhostFn drop = [](void* held) { delete static_cast<Holder*>(held); };
  CUuserObject user_object = nullptr;
  check(driver().cuUserObjectCreate(&user_object, holder.get(), drop, 1,
                                    CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        "cuUserObjectCreate");
  std::ignore = holder.release();
  const CUresult result =
      driver().cuGraphRetainUserObject(graph, user_object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  if (result != CUDA_SUCCESS) driver().cuUserObjectRelease(user_object, 1);
  check(result, "cuGraphRetainUserObject");
}

}  // namespace mlx_like::cuda
