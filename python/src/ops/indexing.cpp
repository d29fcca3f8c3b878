#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/slicing.h"
#include "mlx_like/ops/views.h"
#include "python/src/array/operands.h"
#include "python/src/binding/function.h"

namespace mlx_like::python {
namespace {

using Axes = std::vector<int>;
using OptionalAxis = std::optional<int>;

array taken(const array& a, Argument indices, OptionalAxis axis, StreamOrDevice s) {
  if (!is_array(indices.object) && is_integer_like(indices.object)) {
    const auto index = indices.as<int64_t>();
    return axis ? take(a, index, *axis, s) : take(a, index, s);
  }
  return axis ? take(a, indices.as<array>(), *axis, s) : take(a, indices.as<array>(), s);
}

}  // namespace

void bind_indexing(nb::module_& m) {
  def(m, "take(a, /, indices, axis=None, *, stream=None)",
      "Replaces the axis by the axes of `indices`. With None the array is flattened first.\n\n"
      "An element of an index array that is out of range raises IndexError when the result is "
      "read.",
      taken);
  def(m, "take_along_axis(a, /, indices, axis=-1, *, stream=None)",
      "Picks along one axis, with indices of the same rank. With None the array is flattened.",
      [](const array& a, const array& indices, OptionalAxis axis, StreamOrDevice s) {
        return take_along_axis(axis ? a : flatten(a, s), indices, axis.value_or(0), s);
      });
  def(m, "put_along_axis(a, /, indices, values, axis=None, *, stream=None)",
      "A new array with the values written where `take_along_axis` would read.",
      [](const array& a, const array& indices, Argument given, OptionalAxis axis,
         StreamOrDevice s) {
        const array values = values_for(given, a.dtype());
        if (axis) return put_along_axis(a, indices, values, *axis, s);
        return reshape(put_along_axis(flatten(a, s), indices, values, 0, s), a.shape(), s);
      });
  def(m, "slice(a, start_indices, axes, slice_size, *, stream=None)",
      "A slice of shape `slice_size`, whose start on the given axes is held in an array.",
      [](const array& a, const array& start, const Axes& axes, const Shape& size,
         StreamOrDevice s) { return slice(a, start, axes, size, s); });
  def(m, "slice_update(a, update, start_indices, axes, *, stream=None)",
      "A new array with `update` written from a start on the given axes that is held in an array.",
      [](const array& a, const array& update, const array& start, const Axes& axes,
         StreamOrDevice s) { return slice_update(a, update, start, axes, s); });
  def(m, "diagonal(a, offset=0, axis1=0, axis2=1, stream=None)",
      "Drops two axes, and appends the diagonal that is `offset` above their main one.", diagonal)
      .method();
  def(m, "diag(a, /, k=0, *, stream=None)",
      "A matrix's diagonal k, or the square matrix that has a vector there.", diag)
      .method();
}

}  // namespace mlx_like::python
