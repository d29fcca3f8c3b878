// cuBLASLt's entry points. The library is large, so it is opened by the first product.
#pragma once

#include <cublasLt.h>

#include <string>
#include <string_view>

namespace mlx_like::cuda {

#define MLX_LIKE_CUBLASLT_FUNCTIONS(X)    \
  X(cublasLtCreate)                       \
  X(cublasLtGetStatusName)                \
  X(cublasLtGetVersion)                   \
  X(cublasLtMatmul)                       \
  X(cublasLtMatmulAlgoGetHeuristic)       \
  X(cublasLtMatmulDescCreate)             \
  X(cublasLtMatmulDescDestroy)            \
  X(cublasLtMatmulDescSetAttribute)       \
  X(cublasLtMatmulPreferenceCreate)       \
  X(cublasLtMatmulPreferenceDestroy)      \
  X(cublasLtMatmulPreferenceSetAttribute) \
  X(cublasLtMatrixLayoutCreate)           \
  X(cublasLtMatrixLayoutDestroy)          \
  X(cublasLtMatrixLayoutSetAttribute)

struct CublasLt {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define MLX_LIKE_DECLARE(function) decltype(&::function) function = nullptr;
  MLX_LIKE_CUBLASLT_FUNCTIONS(MLX_LIKE_DECLARE)
#undef MLX_LIKE_DECLARE

  std::string path;
};

/// Throws DeviceError if the library cannot be had.
const CublasLt& cublaslt();

/// Throws DeviceError if that release, 10,000 × major + 100 × minor + patch, is known to give wrong
/// products on such a card.
void check_cublaslt_release(size_t version, int compute_capability);

/// Its version and path.
std::string cublaslt_description();

/// Unless the call succeeded, throws an error that names it and the status.
void check(cublasStatus_t status, std::string_view call);

}  // namespace mlx_like::cuda
