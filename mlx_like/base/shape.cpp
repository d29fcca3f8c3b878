#include "mlx_like/base/shape.h"

#include <algorithm>

#include "mlx_like/base/error.h"

namespace mlx_like {

Strides row_major_strides(const Shape& shape) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

bool is_row_major(const Shape& shape, const Strides& strides) {
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return element_count(shape) == 0;
    expected *= shape[axis];
  }
  return true;
}

void check_shape(std::string_view op, const Shape& shape) {
  if (shape.size() > kMaxRank) {
    fail(op, "An array has at most ", kMaxRank, " axes, but this one would have ", shape.size(),
         ".");
  }
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) fail(op, "Shape ", shape, " has a negative extent.");
    if (__builtin_mul_overflow(count, std::max<int64_t>(extent, 1), &count) ||
        count > kMaxElements) {
      fail(op, "Shape ", shape, " has more than 2^56 elements.");
    }
  }
}

int checked_axis(std::string_view op, int axis, const Shape& shape) {
  const int rank = static_cast<int>(shape.size());
  if (axis < -rank || axis >= rank) {
    fail<AxisError>(op, "Axis ", axis, " is out of range for an array of shape ", shape, ".");
  }
  return axis < 0 ? axis + rank : axis;
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  if (b.empty() || a == b) return a;
  if (a.empty()) return b;
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape shape = a.size() < b.size() ? b : a;
  int64_t* extent = shape.end() - shorter.size();
  for (const int64_t other : shorter) {
    if (*extent == 1) {
      *extent = other;
    } else if (other != 1 && other != *extent) {
      fail(op, "Shapes ", a, " and ", b, " cannot be broadcast: ", *extent, " != ", other, ".");
    }
    ++extent;
  }
  check_shape(op, shape);
  return shape;
}

std::string to_string(const Shape& shape) {
  std::string text = "(";
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    text += concat(axis > 0 ? ", " : "", shape[axis]);
  }
  return text + (shape.size() == 1 ? ",)" : ")");
}

}  // namespace mlx_like
