// Each kind has a formula for its tangents. That is linear, so its own vjp gives the cotangents.
//
// Eigenvectors and singular vectors are free in their phase, and U's last columns in their
// rotation. Their derivatives serve the functions that depend on neither.
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/linalg.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/operators.h"
#include "mlx_like/ops/parts/factors.h"
#include "mlx_like/ops/products.h"
#include "mlx_like/ops/reductions.h"
#include "mlx_like/ops/scans.h"
#include "mlx_like/ops/sorting.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/transforms/autodiff.h"
#include "mlx_like/transforms/rules/rules.h"

namespace mlx_like {
namespace {

using namespace factors;
using Arrays = std::vector<array>;

/// A use of the routine, with its matrices row-major.
struct Factorised {
  Factorised(const RoutineUse& use, const Arrays& results)
      : options(options_from<FactorisationOptions>(use.options)), rank(use.inputs[0].value.ndim()) {
    for (const auto& input : use.inputs) inputs.push_back(turned(input.value));
    for (const array& result : results) outputs.push_back(turned(result));
  }

  /// From the routine's layout to ours, or back.
  array turned(const array& x) const { return x.ndim() == rank ? transposed(x) : x; }
  Tangents turned(Tangents tangents) const {
    for (auto& tangent : tangents) {
      if (tangent) tangent = turned(*tangent);
    }
    return tangents;
  }

  /// The outputs, with the vectors even if the use left them out.
  Arrays with_vectors() const {
    return outputs.size() > 2 ? outputs : factorise(inputs[0], options);
  }

  FactorisationOptions options;
  int rank;
  Arrays inputs, outputs;
};

array on_diagonal(const array& a) { return where(eye(a.shape(-1), bool_), a, zeros_like(a)); }
array as_row(const array& vector) { return expand_dims(vector, -2); }

/// Zeros are added below and to the right.
array grown(const array& a, int64_t rows, int64_t columns) {
  std::vector<std::pair<int64_t, int64_t>> widths(a.ndim() - 2);
  widths.emplace_back(0, rows - a.shape(-2));
  widths.emplace_back(0, columns - a.shape(-1));
  return pad(a, widths);
}

/// B U⁻¹.
array over_upper(const array& b, const array& upper) {
  return transposed(substitute(transposed(upper), transposed(b), Triangle::lower));
}

array inverse_or_zero(const array& x) {
  return where(x == 0, zeros_like(x), 1 / where(x == 0, array(1.0F), x));
}

/// 1 / (values[j] − values[i]), and zero on the diagonal and wherever else the two are equal.
array inverse_gaps(const array& values) {
  return inverse_or_zero(as_row(values) - expand_dims(values, -1));
}

Triangle triangle_of(bool upper, bool unit) {
  if (unit) return upper ? Triangle::unit_upper : Triangle::unit_lower;
  return upper ? Triangle::upper : Triangle::lower;
}

/// The elements that a triangular solve reads.
array read_part(const array& a, FactorisationOptions options) {
  return options.upper ? triu(a, options.unit ? 1 : 0) : tril(a, options.unit ? -1 : 0);
}

Tangents solve_jvp(const Factorised& f, const Tangents& tangents) {
  array right = tangents[0] ? *tangents[0] : zeros_like(f.outputs[0]);
  if (tangents[1]) right = right - matmul(read_part(*tangents[1], f.options), f.outputs[0]);
  return {substitute(f.inputs[1], right, triangle_of(f.options.upper, f.options.unit))};
}

Tangents solve_vjp(const Factorised& f, const array& g, const std::vector<bool>& wanted) {
  const array of_b =
      substitute(adjoint(f.inputs[1]), g, triangle_of(!f.options.upper, f.options.unit));
  Tangents result(2);
  if (wanted[0]) result[0] = of_b;
  if (wanted[1]) result[1] = read_part(-matmul(of_b, adjoint(f.outputs[0])), f.options);
  return result;
}

Tangents lu_jvp(const Factorised& f, const array& da) {
  const array& both = f.outputs[0];
  const int64_t m = both.shape(-2);
  const int64_t n = both.shape(-1);
  const int64_t k = std::min(m, n);
  // An identity completes the factor that is not square.
  const array lower = grown(tril(first_columns(both, k), -1), m, m) + eye(m, both.dtype());
  const array upper =
      grown(triu(first_rows(both, k)), n, n) + (eye(n, bool_) && nodes::iota(n, int64, {}) >= k);
  const array x =
      over_upper(substitute(lower, rows_in_order(da, f.outputs[2]), Triangle::unit_lower), upper);
  return {matmul(lower, tril(x, -1)) + matmul(triu(x), upper)};
}

Tangents cholesky_jvp(const Factorised& f, const array& da) {
  const array lower = tril(f.outputs[0]);
  const array x = over_upper(substitute(lower, da, Triangle::lower), adjoint(lower));
  return {matmul(lower, tril(x, -1) + on_diagonal(x) / 2)};
}

Tangents qr_jvp(const Factorised& f, const array& da) {
  const array& q = f.outputs[1];
  const int64_t k = q.shape(-1);
  const array r = triu(first_rows(f.outputs[0], k));
  const array x = over_upper(first_columns(da, k), first_columns(r, k));
  const array inside = matmul(adjoint(q), x);
  const array half = tril(inside, -1) + on_diagonal(inside) / 2;
  const array rotation = half - adjoint(half);
  const array dr = matmul(adjoint(q), da) - matmul(rotation, r);
  return {grown(dr, da.shape(-2), da.shape(-1)), x + matmul(q, rotation - inside)};
}

Tangents eigh_jvp(const Factorised& f, const array& da) {
  const Arrays results = f.with_vectors();
  const array& v = results[2];
  const array inside = matmul(adjoint(v), matmul(da, v));
  return {real(main_diagonal(inside)), std::nullopt, matmul(v, inverse_gaps(results[0]) * inside)};
}

Tangents eig_jvp(const Factorised& f, const array& da) {
  const Arrays results = f.with_vectors();
  const array& v = results[2];
  const array inside = linalg::solve(v, matmul(astype(da, complex64), v));
  const array dv = matmul(v, inverse_gaps(results[0]) * inside);
  const array growth = real(sum(conjugate(v) * dv, -2, /*keepdims=*/true));
  if (f.outputs.size() > 2) return {main_diagonal(inside), std::nullopt, dv - v * growth};
  // Without vectors, the values may have come in another order.
  const array distances = abs(expand_dims(f.outputs[0], -1) - as_row(results[0]));
  const array stays = main_diagonal(distances) == min(distances, -1);
  const array slopes = main_diagonal(inside);
  return {where(stays, slopes, take_along_axis(slopes, argmin(distances, -1), -1))};
}

Tangents svd_jvp(const Factorised& f, const array& da) {
  const Arrays results = f.with_vectors();
  const int64_t m = da.shape(-2);
  const int64_t n = da.shape(-1);
  const array u = first_columns(results[2], n);
  const array moved = matmul(da, adjoint(results[3]));
  const array inside = matmul(adjoint(u), moved);
  const array values = as_row(results[0]);
  // U and V turn together by the one, and against each other by the other.
  const array together = (inside + adjoint(inside)) * (inverse_gaps(results[0]) / 2);
  const array against =
      (inside - adjoint(inside)) * (inverse_or_zero(values + transposed(values)) / 2);
  array du = matmul(u, together + against);
  if (m > n) du = du + (moved - matmul(u, inside)) * inverse_or_zero(values);
  if (results[2].shape(-1) > n) {
    const array rest = nodes::slice_axis(results[2], f.rank - 1, n, m, {});
    du = concatenate({du, -matmul(u, matmul(adjoint(du), rest))}, -1);
  }
  return {real(main_diagonal(inside)), std::nullopt, du,
          matmul(adjoint(together - against), results[3])};
}

/// Golub and Pereyra's formula, which holds where the rank is constant.
Tangents pseudo_inverse_jvp(const Factorised& f, const array& da) {
  const array& a = f.inputs[1];
  const array& p = f.outputs[0];
  // Square products are of the shorter side.
  const auto chain = [](const array& x, const array& y, const array& z) {
    return x.shape(-2) <= x.shape(-1) ? matmul(matmul(x, y), z) : matmul(x, matmul(y, z));
  };
  const array left = chain(p, adjoint(p), adjoint(da));
  const array right = chain(adjoint(da), adjoint(p), p);
  return {left - chain(left, a, p) + right - chain(p, a, right) - chain(p, da, p)};
}

/// det(U) U⁻¹ for the upper triangle, which exists at zero pivots too.
///
/// An element of U⁻¹ is a sum over the chains of indices that lead from its row to its column, and
/// each term is divided by the pivots on its chain. So where pivots are zero, only the chains
/// through all of them count. They are found piece by piece, with ones in place of those pivots.
array triangle_adjugate(const array& upper) {
  const array one = nodes::literal(1, upper.dtype());
  const array zero = nodes::literal(0, upper.dtype());
  const array given = as_row(main_diagonal(upper));
  const array is_zero = given == 0;
  const array pivots = where(is_zero, one, given);
  const array chains = substitute(upper / transposed(pivots), eye(upper.shape(-1), upper.dtype()),
                                  Triangle::unit_upper);

  const array place = where(is_zero, cumsum(astype(is_zero, int32), -1), array(0));
  const array count = max(place, -1, /*keepdims=*/true);
  const array to_first = sum(where(place == 1, chains, zero), -1, /*keepdims=*/true);
  const array is_link = transposed(is_zero) && place == transposed(place) + 1;
  const array links = prod(where(is_link, chains, one), std::vector{-2, -1}, /*keepdims=*/true);
  const array from_last =
      sum(where(transposed(is_zero && place == count), chains, zero), -2, /*keepdims=*/true);

  const array wide = widened_for_products(pivots);
  const array others = cumprod(wide, -1, /*reverse=*/false, /*inclusive=*/false) *
                       cumprod(wide, -1, /*reverse=*/true, /*inclusive=*/false);
  return astype(where(count > 0, to_first * links * from_last, chains) * others, upper.dtype());
}

Tangents determinant_jvp(const Factorised& f, const array& da) {
  const Arrays lu = factorise(f.inputs[1], {Factorisation::lu});
  // These are the cofactors of L U, whose rows are those of A in another order.
  const array cofactors =
      substitute(transposed(lu[0]), transposed(triangle_adjugate(lu[0])), Triangle::unit_upper);
  const array sign = prod(as_row(pivot_signs(lu)), -1, /*keepdims=*/true);
  const array factor = where(isnan(f.outputs[0]), f.outputs[0], astype(sign, da.dtype()));
  const array terms = rows_in_order(cofactors, argsort(lu[2], -1)) * da;
  return {factor * sum(terms, std::vector{-2, -1}, /*keepdims=*/true)};
}

/// For the kinds that depend on one matrix, which is their last input.
Tangents tangents_of(const Factorised& f, const array& da) {
  using Rule = Tangents (*)(const Factorised&, const array&);
  const Factorisation kind = f.options.kind;
  const Rule rule = kind == Factorisation::lu            ? lu_jvp
                    : kind == Factorisation::cholesky    ? cholesky_jvp
                    : kind == Factorisation::qr          ? qr_jvp
                    : kind == Factorisation::eigh        ? eigh_jvp
                    : kind == Factorisation::eig         ? eig_jvp
                    : kind == Factorisation::svd         ? svd_jvp
                    : kind == Factorisation::determinant ? determinant_jvp
                                                         : pseudo_inverse_jvp;
  Tangents tangents = rule(f, da);
  tangents.resize(f.outputs.size());
  return tangents;
}

Tangents factorisation_jvp(const RoutineUse& use, const Arrays& outputs, const Tangents& tangents) {
  const Factorised f(use, outputs);
  const Tangents given = f.turned(tangents);
  if (f.options.kind == Factorisation::triangular_solve) return f.turned(solve_jvp(f, given));
  return given.back() ? f.turned(tangents_of(f, *given.back())) : Tangents(outputs.size());
}

Tangents factorisation_vjp(const RoutineUse& use, const Arrays& outputs, const Tangents& cotangents,
                           const std::vector<bool>& wanted) {
  const Factorised f(use, outputs);
  const Tangents given = f.turned(cotangents);
  if (f.options.kind == Factorisation::triangular_solve) {
    return f.turned(solve_vjp(f, given[0].value(), wanted));
  }
  std::vector<size_t> used;
  Arrays weights;
  for (size_t i = 0; i < given.size(); ++i) {
    if (!given[i] || !is_inexact(outputs[i].dtype())) continue;
    used.push_back(i);
    weights.push_back(given[i].value());
  }
  Tangents result(f.inputs.size());
  if (used.empty() || !wanted.back()) return result;
  const auto linear = [&](const Arrays& da) {
    const Tangents all = tangents_of(f, da[0]);
    Arrays chosen;
    for (const size_t i : used) chosen.push_back(all[i].value());
    return chosen;
  };
  result.back() = vjp(linear, Arrays{zeros_like(f.inputs.back())}, weights).second[0];
  return f.turned(std::move(result));
}

Arrays factorisation_vmap(const RoutineUse& use, const Arrays& inputs,
                          const std::vector<bool>& mapped) {
  const int64_t count = inputs[mapped[0] ? 0 : 1].shape(0);
  RoutineUse batch = use;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Shape shape = inputs[i].shape();
    if (!mapped[i]) shape.insert(shape.begin(), count);
    batch.inputs[i].value = broadcast_to(inputs[i], shape);
  }
  for (auto& output : batch.outputs) output.shape.insert(output.shape.begin(), count);
  return batch.apply({});
}

}  // namespace

const RoutineRules kFactorisationRules{factorisation_vjp, factorisation_jvp, factorisation_vmap};

}  // namespace mlx_like
