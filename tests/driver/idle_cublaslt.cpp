// A stand-in for cuBLASLt, which does not start under the stand-in driver. It multiplies nothing.
#include <cublasLt.h>

#include "backend/cuda/driver/library.h"

#define MLX_LIKE_ACCEPT(function)                                    \
  cublasStatus_t accept_##function() asm(MLX_LIKE_SYMBOL(function)); \
  cublasStatus_t accept_##function() { return CUBLAS_STATUS_SUCCESS; }
MLX_LIKE_ACCEPT(cublasLtCreate)
MLX_LIKE_ACCEPT(cublasLtMatmul)
MLX_LIKE_ACCEPT(cublasLtMatmulDescCreate)
MLX_LIKE_ACCEPT(cublasLtMatmulDescDestroy)
MLX_LIKE_ACCEPT(cublasLtMatmulDescSetAttribute)
MLX_LIKE_ACCEPT(cublasLtMatmulPreferenceCreate)
MLX_LIKE_ACCEPT(cublasLtMatmulPreferenceDestroy)
MLX_LIKE_ACCEPT(cublasLtMatmulPreferenceSetAttribute)
MLX_LIKE_ACCEPT(cublasLtMatrixLayoutCreate)
MLX_LIKE_ACCEPT(cublasLtMatrixLayoutDestroy)
MLX_LIKE_ACCEPT(cublasLtMatrixLayoutSetAttribute)

// NOLINTBEGIN(readability-named-parameter, readability-inconsistent-declaration-parameter-name)
size_t cublasLtGetVersion() { return 139900; }
const char* cublasLtGetStatusName(cublasStatus_t) { return "a status of the stand-in"; }

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t[], int* found) {
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-named-parameter, readability-inconsistent-declaration-parameter-name)
