#include "mlx_like/ops/joining.h"

#include <algorithm>

#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/slicing.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

using nodes::literal;

void check_not_empty(std::string_view op, const std::vector<array>& arrays) {
  if (arrays.empty()) fail(op, "At least one array is needed.");
}

/// Repeats each element of an axis, or else the axis as a whole.
array repeated(std::string_view op, const array& a, int64_t repeats, int axis, bool each_element,
               StreamOrDevice s) {
  if (repeats < 0) fail(op, "The number of repeats, ", repeats, ", is negative.");
  if (repeats == 1) return a;
  Shape result = a.shape();
  result[axis] = nodes::checked_product(op, result[axis], repeats);
  const int new_axis = nodes::checked_new_axis(op, each_element ? axis + 1 : axis, a.shape());
  const array single = expand_dims(a, new_axis, s);
  Shape copies = single.shape();
  copies[new_axis] = repeats;
  return reshape(nodes::broadcast(op, single, copies, s), std::move(result), s);
}

/// For each position of a padded axis, the position of the original that it copies.
array padding_sources(std::string_view mode, int64_t extent, int64_t before, int64_t total,
                      StreamOrDevice s) {
  const array padded = nodes::positions(total, total, s);
  const auto number = [&](int64_t value) { return literal(value, padded.dtype()); };
  const array position = subtract(padded, number(before), s);
  if (mode == "edge") return clip(position, number(0), number(extent - 1), s);
  const bool repeats_edge = mode == "symmetric";
  const int64_t period = repeats_edge ? 2 * extent : std::max<int64_t>(2 * extent - 2, 1);
  const array phase = remainder(position, number(period), s);
  return minimum(phase, subtract(number(repeats_edge ? period - 1 : period), phase, s), s);
}

}  // namespace

array concatenate(const std::vector<array>& arrays, int axis, StreamOrDevice s) {
  check_not_empty("concatenate", arrays);
  const Shape& first = arrays[0].shape();
  const int along = checked_axis("concatenate", axis, first);
  Shape shape = first;
  int64_t total = 0;
  Dtype dtype = arrays[0].dtype();
  for (const array& a : arrays) {
    if (a.shape().size() == shape.size()) shape[along] = a.shape()[along];
    if (a.shape() != shape) {
      fail("concatenate", "Shapes ", first, " and ", a.shape(), " may differ only on axis ", axis,
           ".");
    }
    total = nodes::checked_sum("concatenate", total, shape[along]);
    dtype = promote_types(dtype, a.dtype());
  }
  shape[along] = total;
  check_shape("concatenate", shape);

  Inputs inputs;
  for (const array& a : arrays) {
    if (a.size() > 0) inputs.push_back(astype(a, dtype, s).node());
  }
  if (inputs.size() < arrays.size()) note_use_of_extents();
  if (inputs.empty()) return zeros(shape, dtype, s);
  if (inputs.size() == 1) return array(inputs[0]);
  return array(make_node(primitives::concatenate, std::move(shape), dtype, to_stream(s),
                         std::move(inputs), {along}));
}

array concatenate(const std::vector<array>& arrays, StreamOrDevice s) {
  std::vector<array> flat;
  flat.reserve(arrays.size());
  for (const array& a : arrays) flat.push_back(flatten(a, s));
  return concatenate(flat, 0, s);
}

array stack(const std::vector<array>& arrays, int axis, StreamOrDevice s) {
  check_not_empty("stack", arrays);
  const Shape& first = arrays[0].shape();
  const int along = nodes::checked_new_axis("stack", axis, first);
  std::vector<array> layers;
  layers.reserve(arrays.size());
  for (const array& a : arrays) {
    if (a.shape() != first) fail("stack", "Shapes ", first, " and ", a.shape(), " must be equal.");
    layers.push_back(expand_dims(a, along, s));
  }
  return concatenate(layers, along, s);
}

array stack(const std::vector<array>& arrays, StreamOrDevice s) { return stack(arrays, 0, s); }

array repeat(const array& a, int64_t repeats, int axis, StreamOrDevice s) {
  return repeated("repeat", a, repeats, checked_axis("repeat", axis, a.shape()),
                  /*each_element=*/true, s);
}

array repeat(const array& a, int64_t repeats, StreamOrDevice s) {
  return repeat(flatten(a, s), repeats, 0, s);
}

array tile(const array& a, const Shape& repeats, StreamOrDevice s) {
  check_shape("tile", repeats);
  const int count = static_cast<int>(repeats.size());
  array result = nodes::insert_axes(a, nodes::first_axes(std::max(count - a.ndim(), 0)), s);
  for (int i = 0; i < count; ++i) {
    result =
        repeated("tile", result, repeats[i], result.ndim() - count + i, /*each_element=*/false, s);
  }
  return result;
}

array pad(const array& a, const std::vector<std::pair<int64_t, int64_t>>& widths,
          const array& value, std::string_view mode, StreamOrDevice s) {
  if (mode != "constant" && mode != "edge" && mode != "reflect" && mode != "symmetric") {
    fail("pad", "The mode is '", mode,
         "', but must be 'constant', 'edge', 'reflect' or 'symmetric'.");
  }
  if (widths.size() != 1 && widths.size() != a.shape().size()) {
    fail("pad", "Shape ", a.shape(), " needs one pair of widths, or one for each axis, but got ",
         widths.size(), ".");
  }
  Shape start;
  Shape stop;
  Shape shape;
  for (int axis = 0; axis < a.ndim(); ++axis) {
    const auto [before, after] = widths[widths.size() == 1 ? 0 : axis];
    if (before < 0 || after < 0)
      fail("pad", "Widths ", Shape{before, after}, " must not be negative.");
    start.push_back(before);
    stop.push_back(nodes::checked_sum("pad", before, a.shape()[axis]));
    shape.push_back(nodes::checked_sum("pad", stop.back(), after));
  }
  check_shape("pad", shape);
  if (mode == "constant") {
    return slice_update(nodes::assigned("pad", value, shape, a.dtype(), s), a, start, stop, s);
  }

  array result = a;
  for (int axis = 0; axis < a.ndim(); ++axis) {
    const int64_t extent = a.shape()[axis];
    if (shape[axis] == extent) continue;
    if (extent == 0) {
      fail("pad", "Axis ", axis, " of shape ", a.shape(), " is empty, so mode '", mode,
           "' has nothing to copy.");
    }
    result = take(result, padding_sources(mode, extent, start[axis], shape[axis], s), axis, s);
  }
  return result;
}

array pad(const array& a, int64_t width, const array& value, std::string_view mode,
          StreamOrDevice s) {
  return pad(a, {std::pair(width, width)}, value, mode, s);
}

array roll(const array& a, const Shape& shifts, const std::vector<int>& axes, StreamOrDevice s) {
  if (axes.size() == 1 && shifts.size() > 1) {
    return roll(a, shifts, std::vector(shifts.size(), axes[0]), s);
  }
  if (shifts.size() != 1 && shifts.size() != axes.size()) {
    fail("roll", "Shifts ", shifts, " do not pair up with axes ", nodes::axes_to_string(axes), ".");
  }
  array result = a;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = checked_axis("roll", axes[i], a.shape());
    const int64_t extent = a.shape()[axis];
    if (extent == 0) continue;
    const int64_t cut = (extent - shifts[shifts.size() == 1 ? 0 : i] % extent) % extent;
    result = concatenate({nodes::slice_axis(result, axis, cut, extent, s),
                          nodes::slice_axis(result, axis, 0, cut, s)},
                         axis, s);
  }
  return result;
}

array roll(const array& a, int64_t shift, int axis, StreamOrDevice s) {
  return roll(a, Shape{shift}, std::vector{axis}, s);
}

array roll(const array& a, int64_t shift, StreamOrDevice s) {
  return reshape(roll(flatten(a, s), shift, 0, s), a.shape(), s);
}

}  // namespace mlx_like
