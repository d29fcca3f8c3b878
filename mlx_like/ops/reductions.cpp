#include "mlx_like/ops/reductions.h"

#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

using nodes::checked_axes;
using nodes::first_axes;

array reduced(Reduction reduction, const array& a, AxisMask axes, Dtype dtype, bool keepdims,
              StreamOrDevice s) {
  const array kept = nodes::reduce(reduction, a, axes, dtype, s);
  return keepdims ? kept : nodes::drop_axes(kept, axes, s);
}

array total(Reduction reduction, const array& a, AxisMask axes, bool keepdims, StreamOrDevice s) {
  Dtype dtype = a.dtype();
  if (!is_inexact(dtype) && size_of(dtype) < 4) dtype = is_unsigned(dtype) ? uint32 : int32;
  return reduced(reduction, a, axes, dtype, keepdims, s);
}

void check_not_empty(std::string_view op, const Shape& shape, AxisMask axes) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (has_axis(axes, axis) && shape[axis] == 0) {
      fail(op, "Axis ", axis, " of shape ", shape, " is empty, so it has no extreme.");
    }
  }
}

array extreme(Reduction reduction, const array& a, AxisMask axes, bool keepdims, StreamOrDevice s) {
  check_not_empty(reduction == Reduction::max ? "max" : "min", a.shape(), axes);
  return reduced(reduction, a, axes, a.dtype(), keepdims, s);
}

array position(std::string_view op, Reduction reduction, const array& a, int axis, bool keepdims,
               StreamOrDevice s) {
  const AxisMask axes = checked_axes(op, axis, a.shape());
  check_not_empty(op, a.shape(), axes);
  if (a.shape(axis) > int64_t{1} << 32) {
    fail(op, "Positions among ", a.shape(axis), " elements do not fit in uint32.");
  }
  return reduced(reduction, a, axes, uint32, keepdims, s);
}

array flat_position(std::string_view op, Reduction reduction, const array& a, bool keepdims,
                    StreamOrDevice s) {
  check_not_empty(op, a.shape(), first_axes(a.ndim()));
  const array found = position(op, reduction, flatten(a, s), 0, /*keepdims=*/false, s);
  return keepdims ? nodes::insert_axes(found, first_axes(a.ndim()), s) : found;
}

}  // namespace

array sum(const array& a, const std::vector<int>& axes, bool keepdims, StreamOrDevice s) {
  return total(Reduction::sum, a, checked_axes("sum", axes, a.shape()), keepdims, s);
}
array sum(const array& a, int axis, bool keepdims, StreamOrDevice s) {
  return total(Reduction::sum, a, checked_axes("sum", axis, a.shape()), keepdims, s);
}
array sum(const array& a, bool keepdims, StreamOrDevice s) {
  return total(Reduction::sum, a, first_axes(a.ndim()), keepdims, s);
}
array sum(const array& a, StreamOrDevice s) { return sum(a, /*keepdims=*/false, s); }

array prod(const array& a, const std::vector<int>& axes, bool keepdims, StreamOrDevice s) {
  return total(Reduction::prod, a, checked_axes("prod", axes, a.shape()), keepdims, s);
}
array prod(const array& a, int axis, bool keepdims, StreamOrDevice s) {
  return total(Reduction::prod, a, checked_axes("prod", axis, a.shape()), keepdims, s);
}
array prod(const array& a, bool keepdims, StreamOrDevice s) {
  return total(Reduction::prod, a, first_axes(a.ndim()), keepdims, s);
}
array prod(const array& a, StreamOrDevice s) { return prod(a, /*keepdims=*/false, s); }

array max(const array& a, const std::vector<int>& axes, bool keepdims, StreamOrDevice s) {
  return extreme(Reduction::max, a, checked_axes("max", axes, a.shape()), keepdims, s);
}
array max(const array& a, int axis, bool keepdims, StreamOrDevice s) {
  return extreme(Reduction::max, a, checked_axes("max", axis, a.shape()), keepdims, s);
}
array max(const array& a, bool keepdims, StreamOrDevice s) {
  return extreme(Reduction::max, a, first_axes(a.ndim()), keepdims, s);
}
array max(const array& a, StreamOrDevice s) { return max(a, /*keepdims=*/false, s); }

array min(const array& a, const std::vector<int>& axes, bool keepdims, StreamOrDevice s) {
  return extreme(Reduction::min, a, checked_axes("min", axes, a.shape()), keepdims, s);
}
array min(const array& a, int axis, bool keepdims, StreamOrDevice s) {
  return extreme(Reduction::min, a, checked_axes("min", axis, a.shape()), keepdims, s);
}
array min(const array& a, bool keepdims, StreamOrDevice s) {
  return extreme(Reduction::min, a, first_axes(a.ndim()), keepdims, s);
}
array min(const array& a, StreamOrDevice s) { return min(a, /*keepdims=*/false, s); }

array all(const array& a, const std::vector<int>& axes, bool keepdims, StreamOrDevice s) {
  return reduced(Reduction::min, a, checked_axes("all", axes, a.shape()), bool_, keepdims, s);
}
array all(const array& a, int axis, bool keepdims, StreamOrDevice s) {
  return reduced(Reduction::min, a, checked_axes("all", axis, a.shape()), bool_, keepdims, s);
}
array all(const array& a, bool keepdims, StreamOrDevice s) {
  return reduced(Reduction::min, a, first_axes(a.ndim()), bool_, keepdims, s);
}
array all(const array& a, StreamOrDevice s) { return all(a, /*keepdims=*/false, s); }

array any(const array& a, const std::vector<int>& axes, bool keepdims, StreamOrDevice s) {
  return reduced(Reduction::max, a, checked_axes("any", axes, a.shape()), bool_, keepdims, s);
}
array any(const array& a, int axis, bool keepdims, StreamOrDevice s) {
  return reduced(Reduction::max, a, checked_axes("any", axis, a.shape()), bool_, keepdims, s);
}
array any(const array& a, bool keepdims, StreamOrDevice s) {
  return reduced(Reduction::max, a, first_axes(a.ndim()), bool_, keepdims, s);
}
array any(const array& a, StreamOrDevice s) { return any(a, /*keepdims=*/false, s); }

array argmax(const array& a, int axis, bool keepdims, StreamOrDevice s) {
  return position("argmax", Reduction::argmax, a, axis, keepdims, s);
}
array argmax(const array& a, bool keepdims, StreamOrDevice s) {
  return flat_position("argmax", Reduction::argmax, a, keepdims, s);
}
array argmax(const array& a, StreamOrDevice s) { return argmax(a, /*keepdims=*/false, s); }

array argmin(const array& a, int axis, bool keepdims, StreamOrDevice s) {
  return position("argmin", Reduction::argmin, a, axis, keepdims, s);
}
array argmin(const array& a, bool keepdims, StreamOrDevice s) {
  return flat_position("argmin", Reduction::argmin, a, keepdims, s);
}
array argmin(const array& a, StreamOrDevice s) { return argmin(a, /*keepdims=*/false, s); }

}  // namespace mlx_like
