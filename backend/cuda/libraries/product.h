#pragma once

#include <cstddef>
#include <memory>

#include "backend/cuda/driver/device.h"
#include "backend/cuda/libraries/cublaslt.h"
#include "backend/cuda/libraries/matmul_layout.h"

namespace mlx_like::cuda {

/// cuBLASLt's descriptors and algorithm for one shape on one device. The algorithm depends on the
/// shape alone, so results repeat. Any threads may share it, with the device's context current.
class Product {
 public:
  /// From a bounded cache.
  static std::shared_ptr<const Product> of(Gpu& gpu, const ProductShape& shape);
  Product(cublasLtHandle_t handle, const ProductShape& shape);

  const ProductShape& shape() const { return shape_; }
  size_t workspace_bytes() const { return choice_.workspaceSize; }

  void launch(CUstream stream, const void* a, const void* b, void* out, void* workspace,
              const void* bias = nullptr) const;

 private:
  struct Destroy {
    void operator()(cublasLtMatmulDesc_t operation) const;
    void operator()(cublasLtMatrixLayout_t layout) const;
    void operator()(cublasLtMatmulPreference_t preference) const;
  };
  template <class Pointer>
  using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroy>;

  Owned<cublasLtMatmulDesc_t> describe_operation() const;
  Owned<cublasLtMatrixLayout_t> describe(const MatrixLayout& matrix, Dtype dtype, int64_t height,
                                         int64_t width) const;
  cublasLtMatmulHeuristicResult_t choose_algorithm() const;

  cublasLtHandle_t handle_;
  ProductShape shape_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> a_, b_, out_;
  cublasLtMatmulHeuristicResult_t choice_;
};

}  // namespace mlx_like::cuda
