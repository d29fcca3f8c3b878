#include "backend/cuda/libraries/cudnn/api.h"

#include <array>

#include "backend/cuda/driver/library.h"
#include "backend/cuda/jit/nvrtc.h"
#include "backend/cuda/libraries/cublaslt.h"
#include "backend/cuda/libraries/cudnn_plan.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

Cudnn open_cudnn() {
  const Library library = Library::from_toolkit("libcudnn.so.9");
  // cuDNN opens these two by their bare names, and may end the process if it cannot.
  cublaslt();
  Nvrtc::get();
  Cudnn api;
#define MLX_LIKE_FIND(function) library.find(MLX_LIKE_SYMBOL(function), api.function);
  MLX_LIKE_CUDNN_FUNCTIONS(MLX_LIKE_FIND)
#undef MLX_LIKE_FIND
  api.path = library.path();
  return api;
}

}  // namespace

const Cudnn& cudnn() {
  static const Cudnn& api = *new Cudnn(open_cudnn());
  return api;
}

std::string cudnn_description() {
  const size_t version = cudnn().cudnnGetVersion();
  return concat(version / 10000, '.', version / 100 % 100, '.', version % 100, " (", cudnn().path,
                ")");
}

std::string last_cudnn_error() {
  std::array<char, 1024> text{};
  cudnn().cudnnGetLastErrorString(text.data(), text.size());
  return text.data();
}

void check(cudnnStatus_t status, std::string_view call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
      status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED) {
    fail<OutOfMemory>("cudnn", call, " ran out of memory. Try clear_cache(). ", last_cudnn_error());
  }
  fail<DeviceError>("cudnn", call, " failed: ", cudnn().cudnnGetErrorString(status), ". ",
                    last_cudnn_error());
}

}  // namespace mlx_like::cuda
