#pragma once

#include "backend/cuda/libraries/cusolver.h"
#include "backend/cuda/routines/algebra_kernel.h"
#include "mlx_like/runtime/routines/factorisation.h"

namespace mlx_like::cuda {

struct FactorisationKernels {
  FactorisationKernels(Gpu& gpu, Dtype dtype)
      : addresses(gpu, "list_address", "AddressParameters", uint8),
        elimination(gpu, "factorise_singular", "EliminationParameters", dtype),
        row_order(gpu, "order_row", "RowOrderParameters", int32),
        reflections(gpu, "reflect_column", "ReflectionParameters", dtype),
        vectors(gpu, "place_vectors", "SingularVectorParameters", dtype),
        eigen(gpu, "unpack_eigen", "EigenParameters", dtype) {}

  AlgebraKernel<AddressParameters> addresses;
  AlgebraKernel<EliminationParameters> elimination;
  AlgebraKernel<RowOrderParameters> row_order;
  AlgebraKernel<ReflectionParameters> reflections;
  AlgebraKernel<SingularVectorParameters> vectors;
  AlgebraKernel<EigenParameters> eigen;
};

/// Matrices that one call of a library takes together.
struct FactorisationPiece {
  /// The most rows and columns that the batched Jacobi methods take.
  static constexpr int kMaxJacobiExtent = 32;

  /// Launches its work, or without a launch only measures. Returns the bytes of scratch it uses.
  size_t factorise() const;

  const RoutineRun& run;
  int64_t first;
  int count;
  SolverHandles& handles;
  FactorisationKernels& kernels;
  const Launch* launch;
};

}  // namespace mlx_like::cuda
