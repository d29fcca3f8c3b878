#include "mlx_like/ops/linalg.h"

#include <limits>

#include "mlx_like/base/integers.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/operators.h"
#include "mlx_like/ops/parts/factors.h"
#include "mlx_like/ops/products.h"
#include "mlx_like/ops/reductions.h"
#include "mlx_like/ops/sorting.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::linalg {
namespace {

using namespace factors;
using nodes::literal;

void check_size(std::string_view op, int64_t rows, int64_t columns) {
  if (rows > 0 && columns > FactorisationExtents::kMaxElements / rows) {
    fail(op, "A matrix of ", rows, " x ", columns, " has more than 2^31 - 1 elements.");
  }
}

void check_matrices(std::string_view op, const array& a) {
  if (a.ndim() < 2) fail(op, "Matrices need two axes, but the shape is ", a.shape(), ".");
  if (!is_inexact(a.dtype()) || is_half(a.dtype())) {
    fail(op, "The dtype must be float32, float64 or complex64, not ", a.dtype(),
         ". Convert with astype.");
  }
  check_size(op, a.shape(-2), a.shape(-1));
}

void check_square(std::string_view op, const array& a) {
  check_matrices(op, a);
  if (a.shape(-1) != a.shape(-2)) {
    fail(op, "The matrices must be square, but the shape is ", a.shape(), ".");
  }
}

array is_zero(const array& a, StreamOrDevice s) { return equal(a, literal(0, a.dtype()), s); }

/// `x` for the matrices that are `good`, and `otherwise` for the rest.
array only_where(array good, const array& x, double otherwise, StreamOrDevice s) {
  while (good.ndim() < x.ndim()) good = expand_dims(good, -1, s);
  return where(good, x, literal(otherwise, x.dtype()), s);
}

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

array are_finite(const array& matrices, StreamOrDevice s) {
  return all(isfinite(matrices, s), std::vector{-2, -1}, /*keepdims=*/false, s);
}

/// For the ops that show the factors, from which cuSOLVER may drop a NaN that it meets as a pivot.
std::vector<array> visible_lu(const array& a, StreamOrDevice s) {
  std::vector<array> results = factorise(a, {Factorisation::lu}, true, s);
  results[0] = only_where(are_finite(a, s), results[0], kNan, s);
  return results;
}

/// The Hermitian matrix that has this triangle.
array mirrored(const array& a, bool upper, StreamOrDevice s) {
  const int64_t n = a.shape(-1);
  const array other = adjoint(a, s);
  const array whole = where(tri(n, bool_, s), upper ? other : a, upper ? a : other, s);
  return is_complex(a.dtype()) ? where(eye(n, bool_, s), real(a, s), whole, s) : whole;
}

array solved_by_triangle(const array& a, const array& b, bool upper, StreamOrDevice s) {
  const array x = substitute(a, b, upper ? Triangle::upper : Triangle::lower, s);
  const array is_singular = any(is_zero(main_diagonal(a, s), s), -1, /*keepdims=*/true, s);
  return where(expand_dims(is_singular, -1, s), literal(kNan, x.dtype()), x, s);
}

array solved_by_lu(const array& a, const array& b, StreamOrDevice s) {
  const std::vector<array> lu = factorise(a, {Factorisation::lu}, true, s);
  const array y = substitute(lu[0], rows_in_order(b, lu[2], s), Triangle::unit_lower, s);
  return solved_by_triangle(lu[0], y, /*upper=*/true, s);
}

/// Checks and promotes a system, and gives `solver` its right side as matrices.
template <class Solver>
array solve_with(std::string_view op, const array& a, const array& b, StreamOrDevice s,
                 const Solver& solver) {
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const array matrix = astype(a, dtype, s);
  check_square(op, matrix);
  const bool is_vector = b.ndim() == 1;
  if (b.ndim() == 0 || b.shape(is_vector ? 0 : -2) != a.shape(-1)) {
    fail(op, "Shapes ", a.shape(), " and ", b.shape(), " do not align: the second must be a vector",
         " of ", a.shape(-1), " elements, or matrices of as many rows.");
  }
  const array right = astype(is_vector ? expand_dims(b, -1, s) : b, dtype, s);
  check_matrices(op, right);
  broadcast_shapes(op, batch_shape(a), batch_shape(right));
  const array x = solver(matrix, right);
  return is_vector ? squeeze(x, -1, s) : x;
}

array inverted_triangle(std::string_view op, const array& a, bool upper, StreamOrDevice s) {
  check_square(op, a);
  return solved_by_triangle(a, eye(a.shape(-1), a.dtype(), s), upper, s);
}

/// The values and perhaps the vectors of an iterative method, which is shown only finite matrices.
std::vector<array> spectrum(const array& a, FactorisationOptions options, bool vectors,
                            StreamOrDevice s) {
  const array finite = are_finite(a, s);
  std::vector<array> results = factorise(only_where(finite, a, 0, s), options, vectors, s);
  const array good = logical_and(finite, is_zero(results[1], s), s);
  results.erase(results.begin() + 1);
  for (array& result : results) result = only_where(good, result, kNan, s);
  return results;
}

/// {U, S, Vᴴ}.
std::vector<array> singular_triple(const array& a, bool full, StreamOrDevice s) {
  const bool is_wide = a.shape(-2) < a.shape(-1);
  const std::vector<array> parts =
      spectrum(is_wide ? transposed(a, s) : a, {.kind = Factorisation::svd, .full = full}, true, s);
  if (is_wide) return {transposed(parts[2], s), parts[0], transposed(parts[1], s)};
  return {parts[1], parts[0], parts[2]};
}

std::vector<array> hermitian_spectrum(std::string_view op, const array& a, std::string_view uplo,
                                      bool vectors, StreamOrDevice s) {
  check_square(op, a);
  const bool upper = uplo == "U" || uplo == "u";
  if (!upper && uplo != "L" && uplo != "l") fail(op, "UPLO must be 'L' or 'U', not '", uplo, "'.");
  return spectrum(mirrored(a, upper, s), {Factorisation::eigh}, vectors, s);
}

/// Numbers whose product is the determinant.
array determinant_factors(std::string_view op, const array& a, StreamOrDevice s) {
  const array wide = astype(a, accumulator_of(a.dtype()), s);
  check_square(op, wide);
  const std::vector<array> lu = visible_lu(wide, s);
  return multiply(main_diagonal(lu[0], s), pivot_signs(lu, s), s);
}

/// `x` times 2 to a whole power, which alone may be beyond the dtype.
array shifted(const array& x, const array& exponent, StreamOrDevice s) {
  const Dtype dtype = exponent.dtype();
  const double limit = dtype == float64 ? 1023 : 127;
  const auto times = [&](const array& a, const array& part) {
    const array held = clip(part, literal(-limit, dtype), literal(limit, dtype), s);
    return multiply(a, power(literal(2, dtype), held, s), s);
  };
  const array half = floor(multiply(exponent, literal(0.5, dtype), s), s);
  return times(times(x, half), subtract(exponent, half, s));
}

/// The product along the last axis. It adds the exponents apart, so only the whole must fit.
array product_of_any_range(array factors, StreamOrDevice s) {
  // So many numbers within a factor of √2 of 1 have a product that float32 holds.
  constexpr int64_t kRun = 128;
  array exponent = literal(0, float32);
  while (true) {
    const array sizes = log2(abs(factors, s), s);
    const array own = where(isfinite(sizes, s), round(sizes, s), literal(0, sizes.dtype()), s);
    exponent = add(exponent, sum(own, -1, /*keepdims=*/false, s), s);
    factors = widened_for_products(shifted(factors, negative(own, s), s), s);
    const int64_t count = factors.shape(-1);
    if (count <= kRun) break;
    Shape spare = factors.shape();
    spare.back() = round_up(count, kRun) - count;
    const array whole_runs = concatenate({factors, ones(spare, factors.dtype(), s)}, -1, s);
    factors = prod(unflatten(whole_runs, -1, {ceil_div(count, kRun), kRun}, s), -1,
                   /*keepdims=*/false, s);
  }
  return shifted(prod(factors, -1, /*keepdims=*/false, s), exponent, s);
}

}  // namespace

array inv(const array& a, StreamOrDevice s) {
  check_square("inv", a);
  return solved_by_lu(a, eye(a.shape(-1), a.dtype(), s), s);
}

array tri_inv(const array& a, bool upper, StreamOrDevice s) {
  return inverted_triangle("tri_inv", a, upper, s);
}

array pinv(const array& a, StreamOrDevice s) {
  check_matrices("pinv", a);
  if (a.size() == 0) return transposed(a, s);
  const std::vector<array> usv = singular_triple(stop_gradient(a, s), /*full=*/false, s);
  const array values = expand_dims(usv[1], -2, s);
  const double epsilon = a.dtype() == float64 ? std::numeric_limits<double>::epsilon()
                                              : std::numeric_limits<float>::epsilon();
  const double share = static_cast<double>(std::max(a.shape(-2), a.shape(-1))) * epsilon;
  const array cutoff = multiply(first_columns(values, 1, s), literal(share, values.dtype()), s);
  const array weights =
      where(greater(values, cutoff, s), reciprocal(values, s), literal(0, values.dtype()), s);
  const array inverse = matmul(multiply(adjoint(usv[2], s), weights, s), adjoint(usv[0], s), s);
  return as_pseudo_inverse(inverse, a, s);
}

array solve(const array& a, const array& b, StreamOrDevice s) {
  return solve_with("solve", a, b, s, [&](const array& matrix, const array& right) {
    return solved_by_lu(matrix, right, s);
  });
}

array solve_triangular(const array& a, const array& b, bool upper, StreamOrDevice s) {
  return solve_with("solve_triangular", a, b, s, [&](const array& matrix, const array& right) {
    return solved_by_triangle(matrix, right, upper, s);
  });
}

array cholesky(const array& a, bool upper, StreamOrDevice s) {
  check_square("cholesky", a);
  const std::vector<array> results =
      factorise(mirrored(a, upper, s), {Factorisation::cholesky}, true, s);
  const array lower = only_where(is_zero(results[1], s), tril(results[0], 0, s), kNan, s);
  return upper ? adjoint(lower, s) : lower;
}

array cholesky_inv(const array& a, bool upper, StreamOrDevice s) {
  const array inverse = inverted_triangle("cholesky_inv", a, upper, s);
  return upper ? matmul(inverse, adjoint(inverse, s), s) : matmul(adjoint(inverse, s), inverse, s);
}

std::vector<array> lu(const array& a, StreamOrDevice s) {
  check_matrices("lu", a);
  const std::vector<array> results = visible_lu(a, s);
  const int64_t m = a.shape(-2);
  const int64_t k = std::min(m, a.shape(-1));
  const array below = tril(first_columns(results[0], k, s), -1, s);
  return {argsort(results[2], -1, s), add(below, eye(m, k, 0, a.dtype(), s), s),
          triu(first_rows(results[0], k, s), 0, s)};
}

std::pair<array, array> lu_factor(const array& a, StreamOrDevice s) {
  check_matrices("lu_factor", a);
  const std::vector<array> results = visible_lu(a, s);
  return {results[0], astype(subtract(results[1], literal(1, int32), s), uint32, s)};
}

array det(const array& a, StreamOrDevice s) {
  const array wide = astype(a, accumulator_of(a.dtype()), s);
  const array parts = determinant_factors("det", stop_gradient(wide, s), s);
  array value = astype(product_of_any_range(parts, s), wide.dtype(), s);
  if (a.size() > 0) {
    const std::vector axes{-2, -1};
    value = squeeze(as_determinant(expand_dims(value, axes, s), wide, s), axes, s);
  }
  return astype(value, floating_of(a.dtype()), s);
}

std::pair<array, array> slogdet(const array& a, StreamOrDevice s) {
  const array parts = determinant_factors("slogdet", a, s);
  const array sizes = abs(parts, s);
  const array signs = is_complex(a.dtype())
                          ? where(is_zero(sizes, s), parts, divide(parts, sizes, s), s)
                          : sign(parts, s);
  const Dtype dtype = floating_of(a.dtype());
  return {astype(prod(signs, -1, /*keepdims=*/false, s), dtype, s),
          astype(sum(log(sizes, s), -1, /*keepdims=*/false, s), is_complex(dtype) ? float32 : dtype,
                 s)};
}

std::pair<array, array> qr(const array& a, StreamOrDevice s) {
  check_matrices("qr", a);
  const std::vector<array> results = factorise(a, {Factorisation::qr}, true, s);
  return {results[1], triu(first_rows(results[0], results[1].shape(-1), s), 0, s)};
}

std::vector<array> svd(const array& a, bool compute_uv, StreamOrDevice s) {
  check_matrices("svd", a);
  const int64_t longer = std::max(a.shape(-2), a.shape(-1));
  if (!compute_uv) {
    return spectrum(a.shape(-2) == longer ? a : transposed(a, s), {Factorisation::svd}, false, s);
  }
  check_size("svd", longer, longer);
  return singular_triple(a, /*full=*/true, s);
}

std::pair<array, array> eigh(const array& a, std::string_view uplo, StreamOrDevice s) {
  const std::vector<array> results = hermitian_spectrum("eigh", a, uplo, /*vectors=*/true, s);
  return {results[0], results[1]};
}

array eigvalsh(const array& a, std::string_view uplo, StreamOrDevice s) {
  return hermitian_spectrum("eigvalsh", a, uplo, /*vectors=*/false, s)[0];
}

std::pair<array, array> eig(const array& a, StreamOrDevice s) {
  check_square("eig", a);
  const std::vector<array> results = spectrum(a, {Factorisation::eig}, /*vectors=*/true, s);
  return {results[0], results[1]};
}

array eigvals(const array& a, StreamOrDevice s) {
  check_square("eigvals", a);
  return spectrum(a, {Factorisation::eig}, /*vectors=*/false, s)[0];
}

}  // namespace mlx_like::linalg
