#include "mlx_like/ops/creation.h"

#include <algorithm>
#include <cmath>

#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

using nodes::literal;

array filled(std::string_view op, const Shape& shape, int value, Dtype dtype, StreamOrDevice s) {
  return nodes::broadcast(op, literal(value, dtype), shape, s);
}

/// start + step × (0 … count − 1), computed in `work`.
template <class Number>
array progression(Number start, Number step, int64_t count, Dtype work, StreamOrDevice s) {
  array values = astype(nodes::iota(count, work == int32 ? int32 : int64, s), work, s);
  if (step != 1) values = multiply(values, literal(step, work), s);
  return start == 0 ? values : add(values, literal(start, work), s);
}

array integer_range(int64_t start, int64_t step, int64_t count, Dtype dtype, StreamOrDevice s) {
  if (dtype == bool_) fail("arange", "This op is not defined for bool.");
  // Arithmetic wraps, so 32 bits serve every dtype that has no more.
  const bool narrow = is_integer(dtype) && size_of(dtype) <= 4 && count <= INT32_MAX;
  return astype(progression(start, step, count, narrow ? int32 : int64, s), dtype, s);
}

int64_t truncated(double value) {
  int64_t integer = 0;
  convert(&value, float64, &integer, int64);
  return integer;
}

/// For each element of an n × m matrix, `function` of its column and of diagonal k's in its row.
array compare_with_diagonal(std::string_view op, Op function, int64_t n, int64_t m, int64_t k,
                            StreamOrDevice s) {
  check_shape(op, {n, m});
  const array columns = nodes::positions(m, n + m, s);
  const array rows = expand_dims(nodes::positions(n, n + m, s), 1, s);
  const array diagonal = add(rows, literal(std::clamp(k, -n - 1, m + 1), rows.dtype()), s);
  return nodes::apply(op, function, rows.dtype(), columns, diagonal, s);
}

array left_of_diagonal(std::string_view op, Op function, const array& a, int64_t k,
                       StreamOrDevice s) {
  if (a.ndim() < 2) fail(op, "Shape ", a.shape(), " has fewer than two axes.");
  return compare_with_diagonal(op, function, a.shape(-2), a.shape(-1), k, s);
}

}  // namespace

array full(const Shape& shape, const array& values, Dtype dtype, StreamOrDevice s) {
  return nodes::broadcast("full", astype(values, dtype, s), shape, s);
}
array full(const Shape& shape, const array& values, StreamOrDevice s) {
  return full(shape, values, values.dtype(), s);
}
array full_like(const array& a, const array& values, Dtype dtype, StreamOrDevice s) {
  return nodes::broadcast("full_like", astype(values, dtype, s), a.shape(), s);
}
array full_like(const array& a, const array& values, StreamOrDevice s) {
  return full_like(a, values, a.dtype(), s);
}

array zeros(const Shape& shape, Dtype dtype, StreamOrDevice s) {
  return filled("zeros", shape, 0, dtype, s);
}
array zeros(const Shape& shape, StreamOrDevice s) { return zeros(shape, float32, s); }
array zeros_like(const array& a, StreamOrDevice s) { return zeros(a.shape(), a.dtype(), s); }

array ones(const Shape& shape, Dtype dtype, StreamOrDevice s) {
  return filled("ones", shape, 1, dtype, s);
}
array ones(const Shape& shape, StreamOrDevice s) { return ones(shape, float32, s); }
array ones_like(const array& a, StreamOrDevice s) { return ones(a.shape(), a.dtype(), s); }

array empty(const Shape& shape, Dtype dtype, StreamOrDevice s) {
  return filled("empty", shape, 0, dtype, s);
}
array empty(const Shape& shape, StreamOrDevice s) { return empty(shape, float32, s); }
array empty_like(const array& a, StreamOrDevice s) { return empty(a.shape(), a.dtype(), s); }

array arange(double start, double stop, double step, Dtype dtype, StreamOrDevice s) {
  if (!std::isfinite(start) || !std::isfinite(stop) || std::isnan(step) || step == 0) {
    fail("arange", "Cannot count from ", start, " to ", stop, " in steps of ", step, ".");
  }
  const bool advances = step > 0 ? start < stop : start > stop;
  const double steps = advances ? std::max(std::ceil((stop - start) / step), 1.0) : 0;
  if (!(steps <= static_cast<double>(kMaxElements))) {
    fail("arange", "From ", start, " to ", stop, " in steps of ", step,
         " is more than 2^56 elements.");
  }
  const auto count = static_cast<int64_t>(steps);
  if (count <= 1) step = 1;
  if (is_inexact(dtype)) return astype(progression(start, step, count, float64, s), dtype, s);
  // As in NumPy, the first two elements set an integer range's step.
  const int64_t whole_step = truncated(std::trunc(start + step) - std::trunc(start));
  return integer_range(truncated(start), whole_step, count, dtype, s);
}

array arange_exact(int64_t start, int64_t stop, int64_t step, Dtype dtype, StreamOrDevice s) {
  if (step == 0) fail("arange", "Cannot count from ", start, " to ", stop, " in steps of 0.");
  const bool advances = step > 0 ? start < stop : start > stop;
  const uint64_t distance =
      static_cast<uint64_t>(std::max(start, stop)) - static_cast<uint64_t>(std::min(start, stop));
  const uint64_t stride = step > 0 ? step : -static_cast<uint64_t>(step);
  const uint64_t count = advances ? (distance - 1) / stride + 1 : 0;
  if (count > kMaxElements) {
    fail("arange", "From ", start, " to ", stop, " in steps of ", step,
         " is more than 2^56 elements.");
  }
  return integer_range(start, step, static_cast<int64_t>(count), dtype, s);
}

array arange(double start, double stop, double step, StreamOrDevice s) {
  return arange(start, stop, step, float32, s);
}
array arange(double start, double stop, Dtype dtype, StreamOrDevice s) {
  return arange(start, stop, 1.0, dtype, s);
}
array arange(double start, double stop, StreamOrDevice s) {
  return arange(start, stop, 1.0, float32, s);
}
array arange(double stop, Dtype dtype, StreamOrDevice s) {
  return arange(0.0, stop, 1.0, dtype, s);
}
array arange(double stop, StreamOrDevice s) { return arange(0.0, stop, 1.0, float32, s); }
array arange(int start, int stop, int step, StreamOrDevice s) {
  return arange_exact(start, stop, step, int32, s);
}
array arange(int start, int stop, StreamOrDevice s) { return arange(start, stop, 1, s); }
array arange(int stop, StreamOrDevice s) { return arange(0, stop, 1, s); }

array linspace(double start, double stop, int64_t num, bool endpoint, Dtype dtype,
               StreamOrDevice s) {
  if (num < 0) fail("linspace", "The number of values, ", num, ", is negative.");
  check_shape("linspace", {num});
  const int64_t intervals = std::max<int64_t>(endpoint ? num - 1 : num, 1);
  const array values =
      progression(start, (stop - start) / static_cast<double>(intervals), num, float64, s);
  // Rounding must not move the endpoint.
  const array at_stop = equal(nodes::iota(num, int64, s), literal(intervals, int64), s);
  return astype(where(at_stop, literal(stop, float64), values, s), dtype, s);
}

array linspace(double start, double stop, int64_t num, Dtype dtype, StreamOrDevice s) {
  return linspace(start, stop, num, /*endpoint=*/true, dtype, s);
}

array eye(int64_t n, int64_t m, int64_t k, Dtype dtype, StreamOrDevice s) {
  return astype(compare_with_diagonal("eye", Op::equal, n, m, k, s), dtype, s);
}
array eye(int64_t n, int64_t m, int64_t k, StreamOrDevice s) { return eye(n, m, k, float32, s); }
array eye(int64_t n, Dtype dtype, StreamOrDevice s) { return eye(n, n, 0, dtype, s); }
array eye(int64_t n, StreamOrDevice s) { return eye(n, float32, s); }

array identity(int64_t n, Dtype dtype, StreamOrDevice s) {
  return astype(compare_with_diagonal("identity", Op::equal, n, n, 0, s), dtype, s);
}
array identity(int64_t n, StreamOrDevice s) { return identity(n, float32, s); }

array tri(int64_t n, int64_t m, int64_t k, Dtype dtype, StreamOrDevice s) {
  return astype(compare_with_diagonal("tri", Op::less_equal, n, m, k, s), dtype, s);
}
array tri(int64_t n, Dtype dtype, StreamOrDevice s) { return tri(n, n, 0, dtype, s); }

array tril(const array& a, int64_t k, StreamOrDevice s) {
  return where(left_of_diagonal("tril", Op::less_equal, a, k, s), a, literal(0, a.dtype()), s);
}

array triu(const array& a, int64_t k, StreamOrDevice s) {
  return where(left_of_diagonal("triu", Op::less, a, k, s), literal(0, a.dtype()), a, s);
}

std::vector<array> meshgrid(const std::vector<array>& arrays, bool sparse,
                            std::string_view indexing, StreamOrDevice s) {
  if (indexing != "xy" && indexing != "ij") {
    fail("meshgrid", "The indexing is '", indexing, "', but must be 'xy' or 'ij'.");
  }
  const int rank = static_cast<int>(arrays.size());
  const auto axis_of = [&](int i) { return indexing == "xy" && rank > 1 && i < 2 ? 1 - i : i; };
  Shape shape(arrays.size());
  for (int i = 0; i < rank; ++i) shape[axis_of(i)] = arrays[i].size();
  check_shape("meshgrid", shape);

  std::vector<array> grids;
  for (int i = 0; i < rank; ++i) {
    const array line = nodes::along_axis(flatten(arrays[i], s), axis_of(i), rank, s);
    grids.push_back(sparse ? line : broadcast_to(line, shape, s));
  }
  return grids;
}

}  // namespace mlx_like
