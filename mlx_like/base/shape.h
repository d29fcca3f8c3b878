// Shapes, strides and axes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "mlx_like/base/small_vector.h"

namespace mlx_like {

/// The extent of each axis. Write one in braces: `{3, 4}`.
using Shape = SmallVector<int64_t>;
/// Distances between neighbours along each axis, in elements. They may be zero or negative.
using Strides = SmallVector<int64_t>;

/// No array has more axes.
inline constexpr int kMaxRank = 32;
/// No array has more elements, so that a size in bytes never overflows.
inline constexpr int64_t kMaxElements = int64_t{1} << 56;

/// A set of axes: bit i stands for axis i.
using AxisMask = uint32_t;
constexpr bool has_axis(AxisMask axes, size_t axis) { return ((axes >> axis) & 1U) != 0; }

/// The product of the extents: 1 for a scalar.
inline int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

/// The strides with which the last axis varies fastest, with no gap.
Strides row_major_strides(const Shape& shape);

/// Whether these strides visit a block of memory in order, with no gap.
bool is_row_major(const Shape& shape, const Strides& strides);

/// Throws unless the extents are non-negative and within kMaxRank and kMaxElements.
void check_shape(std::string_view op, const Shape& shape);

/// The axis counted from the front. Throws AxisError if the shape has no such axis.
int checked_axis(std::string_view op, int axis, const Shape& shape);

/// The shape to which both broadcast, by NumPy's rule.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);

/// As Python prints a tuple: "()", "(3,)", "(3, 4)".
std::string to_string(const Shape& shape);

}  // namespace mlx_like
