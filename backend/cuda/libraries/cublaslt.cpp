#include "backend/cuda/libraries/cublaslt.h"

#include "backend/cuda/driver/library.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

CublasLt open_cublaslt() {
  const Library library = Library::from_toolkit("libcublasLt.so.13");
  CublasLt api;
#define MLX_LIKE_FIND(function) library.find(MLX_LIKE_SYMBOL(function), api.function);
  MLX_LIKE_CUBLASLT_FUNCTIONS(MLX_LIKE_FIND)
#undef MLX_LIKE_FIND
  api.path = library.path();
  return api;
}

}  // namespace

const CublasLt& cublaslt() {
  static const CublasLt& api = *new CublasLt(open_cublaslt());
  return api;
}

std::string cublaslt_description() {
  const size_t version = cublaslt().cublasLtGetVersion();
  return concat(version / 10000, '.', version / 100 % 100, '.', version % 100, " (",
                cublaslt().path, ")");
}

void check(cublasStatus_t status, std::string_view call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) {
    fail<OutOfMemory>("matmul", call, " ran out of memory. Try clear_cache().");
  }
  fail<DeviceError>("matmul", call, " failed: ", cublaslt().cublasLtGetStatusName(status), ".");
}

}  // namespace mlx_like::cuda
