#include "mlx_like/ops/parts/factors.h"

#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/nodes/routine.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::factors {
namespace {

using Outputs = SmallVector<RoutineUse::Output, 3>;

/// With matrices column-major, as the routine has them.
Outputs outputs_of(const array& a, FactorisationOptions options, bool vectors) {
  const int64_t m = a.shape(-2);
  const int64_t n = a.shape(-1);
  const int64_t k = std::min(m, n);
  const bool is_general = options.kind == Factorisation::eig;
  const auto matrix = [&](int64_t rows, int64_t columns) {
    return RoutineUse::Output{batch_shape(a, {columns, rows}), is_general ? complex64 : a.dtype()};
  };
  const RoutineUse::Output status{batch_shape(a), int32};
  if (options.kind == Factorisation::lu) {
    return {matrix(m, n), {batch_shape(a, {k}), int32}, {batch_shape(a, {m}), int32}};
  }
  if (options.kind == Factorisation::cholesky) return {matrix(n, n), status};
  if (options.kind == Factorisation::qr) return {matrix(m, n), matrix(m, k)};
  const Dtype real = is_complex(a.dtype()) ? float32 : a.dtype();
  Outputs outputs{{batch_shape(a, {k}), is_general ? complex64 : real}, status};
  if (vectors && options.kind == Factorisation::svd) {
    outputs.push_back(matrix(m, options.full ? m : n));
  }
  if (vectors) outputs.push_back(matrix(n, n));
  return outputs;
}

/// What is not itself empty is an identity, the order that changes nothing, or a good status.
array result_without_elements(const RoutineUse::Output& output, size_t rank, StreamOrDevice s) {
  const Shape& shape = output.shape;
  if (element_count(shape) == 0 || shape.size() + 2 == rank) return zeros(shape, output.dtype, s);
  return broadcast_to(shape.size() == rank ? eye(shape.back(), output.dtype, s)
                                           : nodes::iota(shape.back(), output.dtype, s),
                      shape, s);
}

/// The kinds that turn their first input into a result of its shape.
array rewrite(FactorisationOptions options, const array& first, const array& second,
              OperandLayout layout_wanted, StreamOrDevice s) {
  if (first.size() == 0) return nodes::unchanged(first);
  const array columns = transposed(first, s);
  const RoutineUse use{Routine::factorisation,
                       words_of(options),
                       {{columns}, {transposed(second, s), layout_wanted}},
                       {{columns.shape(), columns.dtype()}}};
  return transposed(use.apply(s)[0], s);
}

array with_batch(const array& a, Shape batch, StreamOrDevice s) {
  batch.append(a.shape().end() - 2, a.shape().end());
  return broadcast_to(a, batch, s);
}

}  // namespace

std::vector<array> factorise(const array& a, FactorisationOptions options, bool vectors,
                             StreamOrDevice s) {
  const RoutineUse use{Routine::factorisation,
                       words_of(options),
                       {{transposed(a, s)}},
                       outputs_of(a, options, vectors)};
  std::vector<array> results;
  if (a.size() > 0) {
    results = use.apply(s);
  } else {
    for (const auto& output : use.outputs) {
      results.push_back(result_without_elements(output, a.ndim(), s));
    }
  }
  for (array& result : results) {
    if (result.ndim() == a.ndim()) result = transposed(result, s);
  }
  return results;
}

array substitute(const array& a, const array& b, Triangle triangle, StreamOrDevice s) {
  const Shape batch = broadcast_shapes("solve", batch_shape(a), batch_shape(b));
  const FactorisationOptions options{
      .kind = Factorisation::triangular_solve,
      .upper = triangle == Triangle::upper || triangle == Triangle::unit_upper,
      .unit = triangle == Triangle::unit_lower || triangle == Triangle::unit_upper};
  return rewrite(options, with_batch(b, batch, s), with_batch(a, batch, s),
                 OperandLayout::row_major, s);
}

array as_pseudo_inverse(const array& inverse, const array& a, StreamOrDevice s) {
  return rewrite({Factorisation::pseudo_inverse}, inverse, a, OperandLayout::anyhow, s);
}

array as_determinant(const array& value, const array& a, StreamOrDevice s) {
  return rewrite({Factorisation::determinant}, value, a, OperandLayout::anyhow, s);
}

array pivot_signs(const std::vector<array>& lu, StreamOrDevice s) {
  const array stayed = equal(lu[1], arange_exact(1, lu[1].shape(-1) + 1, 1, int32, s), s);
  return where(stayed, nodes::literal(1, int8), nodes::literal(-1, int8), s);
}

array widened_for_products(const array& pivots, StreamOrDevice s) {
  return is_complex(pivots.dtype()) ? pivots : astype(pivots, float64, s);
}

array transposed(const array& a, StreamOrDevice s) { return swapaxes(a, -1, -2, s); }
array adjoint(const array& a, StreamOrDevice s) { return conjugate(transposed(a, s), s); }
array main_diagonal(const array& a, StreamOrDevice s) { return diagonal(a, 0, -2, -1, s); }

array first_rows(const array& a, int64_t count, StreamOrDevice s) {
  return nodes::slice_axis(a, a.ndim() - 2, 0, count, s);
}
array first_columns(const array& a, int64_t count, StreamOrDevice s) {
  return nodes::slice_axis(a, a.ndim() - 1, 0, count, s);
}

array rows_in_order(const array& a, const array& order, StreamOrDevice s) {
  const array column = expand_dims(order, -1, s);
  const Shape batch = broadcast_shapes("solve", batch_shape(a), batch_shape(column));
  return take_along_axis(with_batch(a, batch, s), with_batch(column, batch, s), -2, s);
}

Shape batch_shape(const array& a, const Shape& rest) {
  Shape shape(a.shape().begin(), a.shape().end() - 2);
  shape.append(rest.begin(), rest.end());
  return shape;
}

}  // namespace mlx_like::factors
