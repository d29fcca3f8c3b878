// Routine::factorisation: what LAPACK does, for each matrix of a batch. There are no parameters.
//
// Operands are dense and share their leading axes. Matrices are column-major, so one of m rows and
// n columns has the shape (..., n, m). They are float32, float64 or complex64, and k is min(m, n).
// A status is an int32 for each matrix: unless it is zero, that matrix's results are undefined.
#pragma once

#include <algorithm>

#include "mlx_like/runtime/routine.h"

namespace mlx_like {

/// Each with its inputs → its outputs.
enum class Factorisation : uint8_t {
  /// A → L and U in one matrix; the k rows that were swapped in, counted from 1; and for each of
  /// the m rows of L U, its row in A. The last two are int32.
  lu,
  /// Hermitian A → a matrix whose lower triangle is L; a status.
  cholesky,
  /// B and triangular A → A⁻¹ B.
  triangular_solve,
  /// A → a matrix whose upper triangle is R; the k columns of Q.
  qr,
  /// Finite Hermitian A → ascending real eigenvalues; a status; perhaps the eigenvectors.
  eigh,
  /// Finite square A → eigenvalues; a status; perhaps unit eigenvectors. Both are complex64.
  eig,
  /// Finite A with m ≥ n → descending real singular values; a status; perhaps U and Vᴴ.
  svd,
  /// A⁺ and A → a copy of A⁺. It is there for its derivative, which exists where the SVD has none.
  pseudo_inverse,
  /// det A, as a matrix of one element, and A → a copy of the first. The same, where LU has none.
  determinant,
};

/// The routine's options.
struct FactorisationOptions {
  Factorisation kind;
  /// Which half of a triangular matrix is read.
  bool upper = false;
  /// Whether its diagonal is taken to be ones.
  bool unit = false;
  /// Whether an SVD's U has m columns, and not n.
  bool full = false;
};

/// Those of the first input.
struct FactorisationExtents {
  /// The libraries count rows, columns and workspaces in 32 bits. The ops see to this limit.
  static constexpr int64_t kMaxElements = INT32_MAX;

  /// Reads them from the run.
  explicit FactorisationExtents(const RoutineRun& run) {
    const Shape& shape = run.inputs[0].shape;
    m = static_cast<int>(shape.back());
    n = static_cast<int>(shape[shape.size() - 2]);
    k = std::min(m, n);
    batch = element_count(shape) / m / n;
  }

  /// An operand's elements for one matrix of the batch.
  template <class T>
  T* part(const Tensor& operand, int64_t matrix) const {
    if (operand.data == nullptr) return nullptr;
    return reinterpret_cast<T*>(operand.data) + element_count(operand.shape) / batch * matrix;
  }

  int64_t batch;
  int m, n, k;
};

}  // namespace mlx_like
