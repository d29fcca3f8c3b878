// cuBLASLt is column-major, where a row-major matrix reads as its transpose. So it is asked for
// outᵀ = bᵀ aᵀ: its "A" is our b, and its "B" our a.
#include "backend/cuda/libraries/cublaslt_product.h"

#include <array>
#include <utility>

#include "backend/cuda/driver/per_device.h"
#include "backend/cuda/driver/setting.h"
#include "backend/cuda/libraries/cublaslt.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

// What NVIDIA advises for Hopper. A product is given only what its algorithm needs.
constexpr uint64_t kMaxWorkspaceBytes = uint64_t{32} << 20;

cudaDataType data_type_of(Dtype dtype) {
  switch (dtype) {
    case float16:
      return CUDA_R_16F;
    case bfloat16:
      return CUDA_R_16BF;
    case float32:
      return CUDA_R_32F;
    case float64:
      return CUDA_R_64F;
    case complex64:
      return CUDA_C_32F;
    default:
      fail("matmul", "The dtype must be floating-point or complex, not ", dtype, ".");
  }
}

cublasComputeType_t compute_type_of(Dtype dtype) {
  if (dtype == float64) return CUBLAS_COMPUTE_64F;
  return dtype == float32 && allows_tf32() ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

template <class Value>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, Value value) {
  check(cublaslt().cublasLtMatmulDescSetAttribute(operation, name, static_cast<const void*>(&value),
                                                  sizeof(value)),
        "cublasLtMatmulDescSetAttribute");
}

template <class Value>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name, Value value) {
  check(cublaslt().cublasLtMatrixLayoutSetAttribute(layout, name, &value, sizeof(value)),
        "cublasLtMatrixLayoutSetAttribute");
}

template <class Value>
void set(cublasLtMatmulPreference_t wishes, cublasLtMatmulPreferenceAttributes_t name,
         Value value) {
  check(cublaslt().cublasLtMatmulPreferenceSetAttribute(wishes, name, &value, sizeof(value)),
        "cublasLtMatmulPreferenceSetAttribute");
}

struct Handle {
  explicit Handle(Gpu& gpu) {
    check_cublaslt_release(cublaslt().cublasLtGetVersion(), gpu.real_compute_capability());
    check(cublaslt().cublasLtCreate(&value), "cublasLtCreate");
  }

  cublasLtHandle_t value = nullptr;
};

struct Destroy {
  void operator()(cublasLtMatmulDesc_t operation) const {
    cublaslt().cublasLtMatmulDescDestroy(operation);
  }
  void operator()(cublasLtMatrixLayout_t layout) const {
    cublaslt().cublasLtMatrixLayoutDestroy(layout);
  }
  void operator()(cublasLtMatmulPreference_t preference) const {
    cublaslt().cublasLtMatmulPreferenceDestroy(preference);
  }
};

template <class Pointer>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroy>;

/// The descriptors and the algorithm for one shape.
class LibraryProduct final : public Product {
 public:
  LibraryProduct(cublasLtHandle_t handle, const ProductShape& shape);

  size_t workspace_bytes() const override { return choice_.workspaceSize; }

 private:
  void run(CUstream stream, const Operands& operands) const override;
  Owned<cublasLtMatmulDesc_t> describe_operation() const;
  Owned<cublasLtMatrixLayout_t> describe(const MatrixLayout& matrix, Dtype dtype, int64_t height,
                                         int64_t width) const;
  cublasLtMatmulHeuristicResult_t choose_algorithm() const;

  cublasLtHandle_t handle_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> a_, b_, out_;
  cublasLtMatmulHeuristicResult_t choice_;
};

LibraryProduct::LibraryProduct(cublasLtHandle_t handle, const ProductShape& shape)
    : Product(shape),
      handle_(handle),
      operation_(describe_operation()),
      a_(describe(shape.a, shape.dtype, shape.m, shape.k)),
      b_(describe(shape.b, shape.dtype, shape.k, shape.n)),
      out_(describe(shape.out, shape.out_dtype, shape.m, shape.n)),
      choice_(choose_algorithm()) {}

void LibraryProduct::run(CUstream stream, const Operands& operands) const {
  const auto [a, b, out, workspace, bias] = operands;
  // Two floats are a complex number, or a real one and padding. Zero is the same in every type.
  alignas(16) static constexpr std::array<float, 2> kSingleOne{1, 0};
  alignas(16) static constexpr double kDoubleOne = 1;
  alignas(16) static constexpr double kZero = 0;
  const void* one = kSingleOne.data();
  if (shape().dtype == float64) one = &kDoubleOne;
  // The bias is a part of the description, which other threads share.
  Owned<cublasLtMatmulDesc_t> own;
  if (shape().adds_bias) {
    own = describe_operation();
    set(own.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }
  check(cublaslt().cublasLtMatmul(handle_, own ? own.get() : operation_.get(), one, b, b_.get(), a,
                                  a_.get(), &kZero, out, out_.get(), out, out_.get(), &choice_.algo,
                                  workspace, choice_.workspaceSize, stream),
        "cublasLtMatmul");
}

Owned<cublasLtMatmulDesc_t> LibraryProduct::describe_operation() const {
  cublasLtMatmulDesc_t operation = nullptr;
  check(cublaslt().cublasLtMatmulDescCreate(&operation, compute_type_of(shape().dtype),
                                            data_type_of(accumulator_of(shape().dtype))),
        "cublasLtMatmulDescCreate");
  Owned<cublasLtMatmulDesc_t> owner(operation);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA,
               shape().b.column_major ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB,
               shape().a.column_major ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, shape().multiprocessors);
  if (shape().adds_bias)
    set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  return owner;
}

Owned<cublasLtMatrixLayout_t> LibraryProduct::describe(const MatrixLayout& matrix, Dtype dtype,
                                                       int64_t height, int64_t width) const {
  if (!matrix.column_major) std::swap(height, width);
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublaslt().cublasLtMatrixLayoutCreate(&layout, data_type_of(dtype), height, width,
                                              matrix.leading),
        "cublasLtMatrixLayoutCreate");
  Owned<cublasLtMatrixLayout_t> owner(layout);
  if (shape().batch > 1) {
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(shape().batch));
    set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return owner;
}

cublasLtMatmulHeuristicResult_t LibraryProduct::choose_algorithm() const {
  cublasLtMatmulPreference_t wishes = nullptr;
  check(cublaslt().cublasLtMatmulPreferenceCreate(&wishes), "cublasLtMatmulPreferenceCreate");
  const Owned<cublasLtMatmulPreference_t> owner(wishes);
  set<uint64_t>(wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspaceBytes);
  // The other ways to split k round their partial sums to the output's dtype.
  set<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  set<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, shape().b.alignment);
  set<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, shape().a.alignment);
  set<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, shape().out.alignment);
  set<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, shape().out.alignment);

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status =
      cublaslt().cublasLtMatmulAlgoGetHeuristic(handle_, operation_.get(), b_.get(), a_.get(),
                                                out_.get(), out_.get(), wishes, 1, &best, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "cublasLtMatmulAlgoGetHeuristic");
  if (found == 0) {
    fail<DeviceError>("matmul", "cuBLASLt has no algorithm for ", shape().dtype, " (", shape().m,
                      ", ", shape().k, ") by (", shape().k, ", ", shape().n, ") in a batch of ",
                      shape().batch, ". Split the product, or run it on a CPU stream.");
  }
  return best;
}

}  // namespace

bool allows_tf32() {
  static const bool allows = is_switched_on("MLX_ENABLE_TF32");
  return allows;
}

std::shared_ptr<const Product> make_cublaslt_product(Gpu& gpu, const ProductShape& shape) {
  return std::make_shared<LibraryProduct>(per_device<Handle>(gpu).value, shape);
}

}  // namespace mlx_like::cuda
