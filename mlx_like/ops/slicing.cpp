#include "mlx_like/ops/slicing.h"

#include <algorithm>

#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/nodes/shapeless.h"

namespace mlx_like {
namespace {

/// A slice as the primitives take it.
struct Region {
  Shape counts;
  Integers parameters;
  bool is_whole = true;
};

/// Counts a negative position from the end, and keeps it from `lowest` to `lowest + extent`.
int64_t clamped(int64_t position, int64_t extent, int64_t lowest = 0) {
  return std::clamp(position < 0 ? position + extent : position, lowest, lowest + extent);
}

Region region_of(std::string_view op, const Shape& shape, const Shape& start, const Shape& stop,
                 const Shape& strides) {
  const size_t rank = shape.size();
  if (start.size() != rank || stop.size() != rank || strides.size() != rank) {
    fail(op, "Start ", start, ", stop ", stop, " and strides ", strides,
         " need one entry for each axis of shape ", shape, ".");
  }
  Region region;
  region.parameters.reserve(2 * rank);
  region.parameters.resize(2 * rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t step = strides[axis];
    if (step == 0) fail(op, "Strides ", strides, " contain a zero.");
    const int64_t direction = step > 0 ? 1 : -1;
    const int64_t lowest = step > 0 ? 0 : -1;
    const int64_t first = clamped(start[axis], shape[axis], lowest);
    const int64_t distance = clamped(stop[axis], shape[axis], lowest) - first;
    int64_t count = std::max<int64_t>(distance * direction, 0);
    if (count > 0 && step != direction) count = (distance - direction) / step + 1;
    region.counts.push_back(count);
    region.parameters[axis] = count > 0 ? first : 0;
    // A step that is never taken could overflow a stride.
    region.parameters[rank + axis] = count > 1 ? step : 1;
    region.is_whole &= count == shape[axis] && (count <= 1 || step == 1);
  }
  return region;
}

array flipped(const array& a, AxisMask axes, StreamOrDevice s) {
  Shape start(a.shape().size(), 0);
  Shape stop = a.shape();
  Shape strides(a.shape().size(), 1);
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (!has_axis(axes, axis)) continue;
    start[axis] = -1;
    stop[axis] = -a.shape()[axis] - 1;
    strides[axis] = -1;
  }
  return slice(a, start, stop, strides, s);
}

}  // namespace

array slice(const array& a, const Shape& start, const Shape& stop, const Shape& strides,
            StreamOrDevice s) {
  Region region = region_of("slice", a.shape(), start, stop, strides);
  if (region.is_whole) return nodes::unchanged(a);
  return array(make_node(primitives::slice, std::move(region.counts), a.dtype(), to_stream(s),
                         nodes::inputs_of(a), {}, std::move(region.parameters)));
}

array slice(const array& a, const Shape& start, const Shape& stop, StreamOrDevice s) {
  return slice(a, start, stop, Shape(a.shape().size(), 1), s);
}

array slice_update(const array& a, const array& update, const Shape& start, const Shape& stop,
                   const Shape& strides, StreamOrDevice s) {
  Region region = region_of("slice_update", a.shape(), start, stop, strides);
  array values = nodes::assigned("slice_update", update, region.counts, a.dtype(), s);
  if (region.is_whole) return values;
  if (values.size() == 0) return nodes::unchanged(a);
  return array(make_node(primitives::slice_update, a.shape(), a.dtype(), to_stream(s),
                         nodes::inputs_of(values, a), {}, std::move(region.parameters)));
}

array slice_update(const array& a, const array& update, const Shape& start, const Shape& stop,
                   StreamOrDevice s) {
  return slice_update(a, update, start, stop, Shape(a.shape().size(), 1), s);
}

array flip(const array& a, const std::vector<int>& axes, StreamOrDevice s) {
  return flipped(a, nodes::checked_axes("flip", axes, a.shape()), s);
}
array flip(const array& a, int axis, StreamOrDevice s) {
  return flipped(a, nodes::checked_axes("flip", axis, a.shape()), s);
}
array flip(const array& a, StreamOrDevice s) { return flipped(a, nodes::first_axes(a.ndim()), s); }

std::vector<array> split(const array& a, int64_t sections, int axis, StreamOrDevice s) {
  const int along = checked_axis("split", axis, a.shape());
  if (sections <= 0 || a.shape()[along] % sections != 0) {
    fail("split", "Axis ", axis, " of shape ", a.shape(), " does not divide into ", sections,
         " equal sections.");
  }
  std::vector<array> parts;
  parts.reserve(sections);
  for (int64_t i = 0; i < sections; ++i) parts.push_back(nodes::section(a, along, i, sections, s));
  return parts;
}

std::vector<array> split(const array& a, const Shape& indices, int axis, StreamOrDevice s) {
  const int along = checked_axis("split", axis, a.shape());
  const int64_t extent = a.shape()[along];
  std::vector<array> parts;
  parts.reserve(indices.size() + 1);
  int64_t first = 0;
  for (size_t i = 0; i <= indices.size(); ++i) {
    const int64_t last = i < indices.size() ? clamped(indices[i], extent) : extent;
    parts.push_back(nodes::slice_axis(a, along, first, std::max(first, last), s));
    first = last;
  }
  return parts;
}

std::vector<array> unstack(const array& a, int axis, StreamOrDevice s) {
  const int along = checked_axis("unstack", axis, a.shape());
  std::vector<array> parts;
  parts.reserve(a.shape()[along]);
  for (int64_t i = 0; i < a.shape()[along]; ++i) {
    parts.push_back(
        nodes::drop_axes(nodes::slice_axis(a, along, i, i + 1, s), nodes::axis_bit(along), s));
  }
  return parts;
}

}  // namespace mlx_like
