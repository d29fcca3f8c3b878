#include "mlx_like/ops/strided.h"

#include <algorithm>

#include "mlx_like/base/integers.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/slicing.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

/// The axes along which the position changes, and the position of their first element.
struct Pattern {
  Shape extents;
  Strides strides;
  int64_t offset = 0;
};

/// A view, if the pattern is a box in some reshaping of `flat`. The strides are positive.
std::optional<array> as_box(const array& flat, const Pattern& pattern, StreamOrDevice s) {
  std::vector<int> order = consecutive(pattern.extents.size());
  std::ranges::stable_sort(order, std::greater{}, [&](int axis) { return pattern.strides[axis]; });
  const int64_t usable = flat.size() - flat.size() % pattern.strides[order[0]];

  Shape whole;
  Shape start;
  Shape stop;
  int64_t outer = usable;
  int64_t rest = pattern.offset;
  for (const int axis : order) {
    const int64_t stride = pattern.strides[axis];
    whole.push_back(outer / stride);
    start.push_back(rest / stride);
    stop.push_back(start.back() + pattern.extents[axis]);
    if (outer % stride != 0 || stop.back() > whole.back()) return std::nullopt;
    rest %= stride;
    outer = stride;
  }
  const array rows = reshape(nodes::slice_axis(flat, 0, 0, usable, s), {-1, outer}, s);
  const array box = slice(reshape(take(rows, rest, 1, s), whole, s), start, stop, s);
  std::vector<int> back(order.size());
  for (size_t i = 0; i < order.size(); ++i) back[order[i]] = static_cast<int>(i);
  return transpose(box, back, s);
}

/// Any pattern. It takes whole rows where it can, since the gradient then scatters fewer indices.
array gathered(const array& flat, Pattern pattern, StreamOrDevice s) {
  const int64_t width = pattern.extents.back();
  const auto is_whole_rows = [&](int64_t distance) { return distance % width == 0; };
  array source = flat;
  int64_t unit = 1;
  if (pattern.strides.back() == 1 && is_whole_rows(pattern.offset) && is_whole_rows(flat.size()) &&
      std::all_of(pattern.strides.begin(), pattern.strides.end() - 1, is_whole_rows)) {
    source = reshape(flat, {-1, width}, s);
    unit = width;
    pattern.extents.resize(pattern.extents.size() - 1);
  }
  const int rank = static_cast<int>(pattern.extents.size());
  const Dtype dtype = flat.size() <= INT32_MAX ? int32 : int64;
  array positions = nodes::literal(pattern.offset / unit, dtype);
  for (int axis = 0; axis < rank; ++axis) {
    const array steps = multiply(nodes::iota(pattern.extents[axis], dtype, s),
                                 nodes::literal(pattern.strides[axis] / unit, dtype), s);
    positions = add(positions, nodes::along_axis(steps, axis, rank, s), s);
  }
  return take(source, positions, 0, s);
}

}  // namespace

array as_strided(const array& a, const Shape& shape, const Strides& strides, int64_t offset,
                 StreamOrDevice s) {
  check_shape("as_strided", shape);
  if (strides.size() != shape.size()) {
    fail("as_strided", "Strides ", strides, " need one entry for each axis of shape ", shape, ".");
  }
  if (element_count(shape) == 0) return zeros(shape, a.dtype(), s);

  __int128 lowest = offset;
  __int128 highest = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    (strides[axis] < 0 ? lowest : highest) += __int128{shape[axis] - 1} * strides[axis];
  }
  if (lowest < 0 || highest >= a.size()) {
    fail("as_strided", "Shape ", shape, " with strides ", strides, " and offset ", offset,
         " reaches outside the ", a.size(), " elements of the array.");
  }

  Pattern pattern{{}, {}, static_cast<int64_t>(lowest)};
  std::vector<int> reversed;
  AxisMask repeated = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1 || strides[axis] == 0) {
      repeated |= nodes::axis_bit(axis);
      continue;
    }
    if (strides[axis] < 0) reversed.push_back(static_cast<int>(pattern.extents.size()));
    pattern.extents.push_back(shape[axis]);
    pattern.strides.push_back(std::abs(strides[axis]));
  }
  const array flat = flatten(a, s);
  if (pattern.extents.empty()) return broadcast_to(take(flat, offset, 0, s), shape, s);
  const std::optional<array> box = as_box(flat, pattern, s);
  const array picked = flip(box ? *box : gathered(flat, pattern, s), reversed, s);
  return broadcast_to(nodes::insert_axes(picked, repeated, s), shape, s);
}

}  // namespace mlx_like
