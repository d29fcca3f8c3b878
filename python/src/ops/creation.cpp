#include <utility>

#include "mlx_like/ops/creation.h"
#include "python/src/array/operands.h"
#include "python/src/binding/function.h"
#include "python/src/interop/importing.h"

namespace mlx_like::python {
namespace {

using OptionalDtype = std::optional<Dtype>;

template <array (*kFill)(const Shape&, Dtype, StreamOrDevice)>
array filled(const Shape& shape, OptionalDtype dtype, StreamOrDevice s) {
  return kFill(shape, dtype.value_or(float32), s);
}

template <array (*kFill)(const Shape&, Dtype, StreamOrDevice)>
array filled_like(const array& a, OptionalDtype dtype, StreamOrDevice s) {
  return kFill(a.shape(), dtype.value_or(a.dtype()), s);
}

array range(Argument start, Argument stop, Argument step, OptionalDtype dtype, StreamOrDevice s) {
  if (start.is_none() && stop.is_none()) fail<TypeError>("arange", "`stop` is missing.");
  if (stop.is_none()) std::swap(start, stop);
  const auto or_else = []<class T>(Argument argument, T fallback) {
    return argument.is_none() ? fallback : argument.as<T>();
  };
  const auto is_whole = [](Argument a) { return a.is_none() || is_integer_like(a.object); };
  if (!is_whole(start) || !is_whole(stop) || !is_whole(step)) {
    return arange(or_else(start, 0.0), stop.as<double>(), or_else(step, 1.0),
                  dtype.value_or(float32), s);
  }
  const int64_t first = or_else(start, int64_t{0});
  const auto end = stop.as<int64_t>();
  const int64_t stride = or_else(step, int64_t{1});
  const bool is_narrow = std::in_range<int32_t>(first) && std::in_range<int32_t>(end) &&
                         std::in_range<int32_t>(stride);
  return arange_exact(first, end, stride, dtype.value_or(is_narrow ? int32 : int64), s);
}

array as_array(Argument a, OptionalDtype dtype, std::optional<bool> copy) {
  if (!is_array(a.object)) {
    if (std::optional<array> imported = import_array(a, dtype, copy)) return *imported;
  }
  const bool is_shared =
      is_array(a.object) && (!dtype || dtype == as_object(a.object)->value.dtype());
  if (copy == false && !is_shared) {
    fail("asarray", "copy=False cannot be met: only an array of the same dtype needs no copy.");
  }
  return copy == true ? construct_independent(a, dtype) : construct(a, dtype);
}

}  // namespace

void bind_creation(nb::module_& m) {
  def(m, "asarray(a: Nested, dtype=None, *, copy=None)",
      "As `array(a, dtype)`, but another framework's GPU memory is shared unless `copy` is "
      "true.\n\n"
      "With copy=False its host memory is shared too, and float64 does not narrow.",
      as_array);
  def(m, "zeros(shape, dtype=float32, *, stream=None)", "An array of zeros.", filled<zeros>)
      .alias("empty");
  def(m, "ones(shape, dtype=float32, *, stream=None)", "An array of ones.", filled<ones>);
  def(m, "zeros_like(a, /, dtype=None, *, stream=None)",
      "Zeros with the shape of `a`, and by default its dtype.", filled_like<zeros>)
      .alias("empty_like");
  def(m, "ones_like(a, /, dtype=None, *, stream=None)",
      "Ones with the shape of `a`, and by default its dtype.", filled_like<ones>);
  def(m, "full(shape, vals: Nested, dtype=None, *, stream=None)",
      "The values, broadcast to the shape.",
      [](const Shape& shape, Argument values, OptionalDtype dtype, StreamOrDevice s) {
        return full(shape, dtype ? values_for(values, *dtype) : construct(values), s);
      });
  def(m, "full_like(a, vals: Nested, dtype=None, *, stream=None)",
      "The values, broadcast to the shape of `a`, and by default in its dtype.",
      [](const array& a, Argument values, OptionalDtype given, StreamOrDevice s) {
        const Dtype dtype = given.value_or(a.dtype());
        return full_like(a, values_for(values, dtype), dtype, s);
      });
  def(m,
      "arange(start: float | None = None, stop: float | None = None, step: float | None = None, "
      "dtype=None, *, stream=None)",
      "start, start + step and so on, up to but without stop. A single bound is the stop.\n\n"
      "Ints give int32, or int64 where one of them needs it, and floats give float32.",
      range);
  def(m, "linspace(start, stop, num=50, endpoint=True, dtype=float32, stream=None)",
      "`num` evenly spaced values. The last is `stop`, or one step short without `endpoint`.",
      [](double start, double stop, int64_t num, bool endpoint, OptionalDtype dtype,
         StreamOrDevice s) {
        return linspace(start, stop, num, endpoint, dtype.value_or(float32), s);
      });
  def(m, "eye(n, m=None, k=0, dtype=float32, *, stream=None)",
      "An n by m matrix with ones on diagonal k, which is above the main one if k is positive.",
      [](int64_t n, std::optional<int64_t> columns, int64_t k, OptionalDtype dtype,
         StreamOrDevice s) { return eye(n, columns.value_or(n), k, dtype.value_or(float32), s); });
  def(m, "identity(n, dtype=float32, *, stream=None)", "The n by n identity matrix.",
      [](int64_t n, OptionalDtype dtype, StreamOrDevice s) {
        return identity(n, dtype.value_or(float32), s);
      });
  def(m, "tri(n, m=None, k=0, dtype=None, *, stream=None)",
      "An n by m matrix with ones on and below diagonal k.",
      [](int64_t n, std::optional<int64_t> columns, int64_t k, OptionalDtype dtype,
         StreamOrDevice s) { return tri(n, columns.value_or(n), k, dtype.value_or(float32), s); });
  def(m, "tril(x, k=0, *, stream=None)", "Zeroes each matrix above diagonal k.", tril);
  def(m, "triu(x, k=0, *, stream=None)", "Zeroes each matrix below diagonal k.", triu);
  def(m,
      "meshgrid(*arrays: Operand, sparse=False, indexing='xy', stream=None) -> tuple[array, ...]",
      "Coordinate arrays with one axis for each input. 'xy' swaps the first two; 'ij' does not.",
      [](const std::vector<array>& arrays, bool sparse, const std::string& indexing,
         StreamOrDevice s) { return nb::tuple(to_python(meshgrid(arrays, sparse, indexing, s))); });
}

}  // namespace mlx_like::python
