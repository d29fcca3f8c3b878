// Inverses, solvers, factorisations and norms.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like::linalg {

// Matrices lie in the last two axes, and are float32, float64 or complex64. Where one has no
// answer, because it is singular, indefinite or not finite, its results are NaN.

/// The inverse of each square matrix.
array inv(const array& a, StreamOrDevice s = {});
/// The inverse of the lower or the upper triangle.
array tri_inv(const array& a, bool upper = false, StreamOrDevice s = {});
/// The Moore-Penrose inverse. Singular values up to max(m, n) ε times the largest count as zero.
array pinv(const array& a, StreamOrDevice s = {});

/// The x for which a x = b, where `b` is one vector or has matrices. The leading axes broadcast.
array solve(const array& a, const array& b, StreamOrDevice s = {});
/// The same, for the lower or the upper triangle of `a`.
array solve_triangular(const array& a, const array& b, bool upper = false, StreamOrDevice s = {});

/// The L of a = L Lᴴ, or the U of a = Uᴴ U. Only that triangle of `a` is read.
array cholesky(const array& a, bool upper = false, StreamOrDevice s = {});
/// The inverse of the matrix that has this Cholesky factor.
array cholesky_inv(const array& a, bool upper = false, StreamOrDevice s = {});

/// {p, L, U}, such that row i of `a` is row p[i] of L U.
std::vector<array> lu(const array& a, StreamOrDevice s = {});
/// L and U in one matrix, and the row with which each row in turn was swapped.
std::pair<array, array> lu_factor(const array& a, StreamOrDevice s = {});

/// The determinant. This and `slogdet` take every dtype.
array det(const array& a, StreamOrDevice s = {});
/// The determinant's sign, and the logarithm of its magnitude.
std::pair<array, array> slogdet(const array& a, StreamOrDevice s = {});

/// Q, with min(m, n) orthonormal columns, and the upper triangular R.
std::pair<array, array> qr(const array& a, StreamOrDevice s = {});

/// {U, S, Vᴴ} with square U and V, or only {S}. The singular values descend.
std::vector<array> svd(const array& a, bool compute_uv = true, StreamOrDevice s = {});

/// The ascending eigenvalues, and the eigenvectors as columns, of the Hermitian matrix that has
/// this "L"ower or "U"pper triangle.
std::pair<array, array> eigh(const array& a, std::string_view uplo = "L", StreamOrDevice s = {});
array eigvalsh(const array& a, std::string_view uplo = "L", StreamOrDevice s = {});
/// The same of any square matrix, in complex64 and in no promised order.
std::pair<array, array> eig(const array& a, StreamOrDevice s = {});
array eigvals(const array& a, StreamOrDevice s = {});

/// The axes of a norm, or nothing for all of them.
using NormAxes = std::optional<std::vector<int>>;

/// The root of the sum of squares, over one or two axes or over all.
array norm(const array& a, const NormAxes& axes = {}, bool keepdims = false, StreamOrDevice s = {});
/// Over one axis, the p-norm. Over two, the largest column sum (1), singular value (2) or row sum
/// (∞), or for a negative order the smallest.
array norm(const array& a, double ord, const NormAxes& axes = {}, bool keepdims = false,
           StreamOrDevice s = {});
/// The Frobenius ("fro") or the nuclear ("nuc") norm over two axes.
array norm(const array& a, std::string_view ord, const NormAxes& axes = {}, bool keepdims = false,
           StreamOrDevice s = {});

/// The same over one axis.
inline array norm(const array& a, int axis, bool keepdims = false, StreamOrDevice s = {}) {
  return norm(a, std::vector{axis}, keepdims, s);
}
inline array norm(const array& a, double ord, int axis, bool keepdims = false,
                  StreamOrDevice s = {}) {
  return norm(a, ord, std::vector{axis}, keepdims, s);
}
/// Without this, the axes {0, 1} would be a string at address 0.
inline array norm(const array& a, std::initializer_list<int> axes, bool keepdims = false,
                  StreamOrDevice s = {}) {
  return norm(a, axes.size() == 0 ? NormAxes() : std::vector(axes), keepdims, s);
}

/// The cross product along an axis of extent 3. With extent 2, the third component is zero.
array cross(const array& a, const array& b, int axis = -1, StreamOrDevice s = {});

}  // namespace mlx_like::linalg
