// cuSOLVER, and cuBLAS for its triangular and batched forms. The first factorisation opens both.
#pragma once

#include <cublas_v2.h>
#include <cuda.h>
#include <cusolverDn.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backend/cuda/libraries/entry_point.h"

namespace mlx_like::cuda {

class Gpu;

struct Cusolver {
  Library library = Library::from_toolkit("libcusolver.so.12");
  MLX_LIKE_ENTRY_POINT(cusolverDnCreate)
  MLX_LIKE_ENTRY_POINT(cusolverDnCreateGesvdjInfo)
  MLX_LIKE_ENTRY_POINT(cusolverDnCreateParams)
  MLX_LIKE_ENTRY_POINT(cusolverDnCreateSyevjInfo)
  MLX_LIKE_ENTRY_POINT(cusolverDnSetStream)
  MLX_LIKE_ENTRY_POINT(cusolverDnXgeev)
  MLX_LIKE_ENTRY_POINT(cusolverDnXgeev_bufferSize)
  MLX_LIKE_ENTRY_POINT(cusolverDnXgesvd)
  MLX_LIKE_ENTRY_POINT(cusolverDnXgesvd_bufferSize)
  MLX_LIKE_ENTRY_POINT(cusolverDnXsyevBatched)
  MLX_LIKE_ENTRY_POINT(cusolverDnXsyevBatched_bufferSize)
  MLX_LIKE_ENTRY_POINT(cusolverGetProperty)
};

struct Cublas {
  Library library = Library::from_toolkit("libcublas.so.13");
  MLX_LIKE_ENTRY_POINT(cublasCreate_v2)
  MLX_LIKE_ENTRY_POINT(cublasSetStream_v2)
};

/// These throw DeviceError if the library cannot be had.
const Cusolver& cusolver();
const Cublas& cublas();

/// Its version and path.
std::string cusolver_description();

/// The functions that have a name for each element type.
template <class T>
struct TypedFunctions;

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and parts of names.
#define MLX_LIKE_WITH_SIZE(member, function) \
  MLX_LIKE_ENTRY_POINT_AS(member, function)  \
  MLX_LIKE_ENTRY_POINT_AS(member##_size, function##_bufferSize)

#define MLX_LIKE_TYPED_FUNCTIONS(Element, RealPart, letter, orthogonal, symmetric) \
  template <>                                                                      \
  struct TypedFunctions<Element> {                                                 \
    using Real = RealPart;                                                         \
    struct {                                                                       \
      const Library& library = cusolver().library;                                 \
      MLX_LIKE_WITH_SIZE(getrf, cusolverDn##letter##getrf)                         \
      MLX_LIKE_WITH_SIZE(potrf, cusolverDn##letter##potrf)                         \
      MLX_LIKE_WITH_SIZE(geqrf, cusolverDn##letter##geqrf)                         \
      MLX_LIKE_WITH_SIZE(orgqr, cusolverDn##letter##orthogonal)                    \
      MLX_LIKE_WITH_SIZE(syevj_batched, cusolverDn##letter##symmetric##Batched)    \
      MLX_LIKE_WITH_SIZE(gesvdj_batched, cusolverDn##letter##gesvdjBatched)        \
      MLX_LIKE_ENTRY_POINT_AS(potrf_batched, cusolverDn##letter##potrfBatched)     \
    } solver;                                                                      \
    struct {                                                                       \
      const Library& library = cublas().library;                                   \
      MLX_LIKE_ENTRY_POINT_AS(getrf_batched, cublas##letter##getrfBatched)         \
      MLX_LIKE_ENTRY_POINT_AS(geqrf_batched, cublas##letter##geqrfBatched)         \
      MLX_LIKE_ENTRY_POINT_AS(trsm, cublas##letter##trsm_v2)                       \
      MLX_LIKE_ENTRY_POINT_AS(trsm_batched, cublas##letter##trsmBatched)           \
    } blas;                                                                        \
  }
// NOLINTEND(bugprone-macro-parentheses)

MLX_LIKE_TYPED_FUNCTIONS(float, float, S, orgqr, syevj);
MLX_LIKE_TYPED_FUNCTIONS(double, double, D, orgqr, syevj);
MLX_LIKE_TYPED_FUNCTIONS(cuComplex, float, C, ungqr, heevj);

#undef MLX_LIKE_TYPED_FUNCTIONS
#undef MLX_LIKE_WITH_SIZE

template <class T>
const TypedFunctions<T>& typed_functions() {
  static const TypedFunctions<T> functions{};
  return functions;
}

/// Unless the call succeeded, these throw an error that names it and the status.
void check_solver(cusolverStatus_t status, std::string_view call);
void check_solver(cublasStatus_t status, std::string_view call);

/// The libraries' handles. They have memory of their own, so they serve one stream at a time.
struct SolverHandles {
  cusolverDnHandle_t solver = nullptr;
  cublasHandle_t blas = nullptr;
  cusolverDnParams_t defaults = nullptr;
  syevjInfo_t eigen_sweeps = nullptr;
  gesvdjInfo_t singular_sweeps = nullptr;
  /// The workspace of the methods that run partly on the host.
  std::vector<std::byte> host_memory;

  /// The id of the stream that had them last, and the end of that use.
  unsigned long long stream = 0;
  CUevent used = nullptr;
};

/// Handles from the device's pool, for one thread while the device's context is current.
class SolverLease {
 public:
  /// Only for asking about sizes.
  explicit SolverLease(Gpu& gpu);
  /// For work on this stream. Throws DeviceError if it is being captured.
  SolverLease(Gpu& gpu, CUstream stream);
  ~SolverLease();
  SolverLease(const SolverLease&) = delete;
  SolverLease& operator=(const SolverLease&) = delete;

  SolverHandles& handles() const { return *handles_; }

 private:
  Gpu& gpu_;
  SolverHandles* handles_;
  std::optional<CUstream> stream_;
};

}  // namespace mlx_like::cuda
