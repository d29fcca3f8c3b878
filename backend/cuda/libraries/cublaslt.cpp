#include "backend/cuda/libraries/cublaslt.h"

#include "backend/cuda/driver/card.h"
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

std::string release_to_string(size_t version) {
  return concat(version / 10000, '.', version / 100 % 100, '.', version % 100);
}

}  // namespace

const CublasLt& cublaslt() {
  static const CublasLt& api = *new CublasLt(open_cublaslt());
  return api;
}

void check_cublaslt_release(size_t version, int compute_capability) {
  // These fail beside another kernel that uses tensor memory. The patch 13.1.1 is younger than the
  // first two releases of 13.2.
  const bool is_faulty = version < 130101 || version == 130200 || version == 130201;
  if (!is_faulty || compute_capability < 100 || compute_capability >= 120) return;
  fail<DeviceError>("matmul", "cuBLASLt ", release_to_string(version),
                    " can give wrong products on compute capability ",
                    capability_to_string(compute_capability),
                    ". Replace it with: pip install --upgrade \"nvidia-cublas<14\"");
}

std::string cublaslt_description() {
  return concat(release_to_string(cublaslt().cublasLtGetVersion()), " (", cublaslt().path, ")");
}

void check(cublasStatus_t status, std::string_view call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) {
    fail<OutOfMemory>("matmul", call, " ran out of memory. Try clear_cache().");
  }
  fail<DeviceError>("matmul", call, " failed: ", cublaslt().cublasLtGetStatusName(status), ".");
}

}  // namespace mlx_like::cuda
