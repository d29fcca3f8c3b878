// Parts of an array, at positions that are numbers.
#pragma once

#include <initializer_list>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// a[start:stop:stride] on every axis, by Python's rules: a negative position counts from the end,
/// and positions are clamped. So to step backwards through element 0, stop at -extent - 1 or less.
array slice(const array& a, const Shape& start, const Shape& stop, const Shape& strides,
            StreamOrDevice s = {});
array slice(const array& a, const Shape& start, const Shape& stop, StreamOrDevice s = {});

/// `a` with that slice replaced by `update`, which is broadcast to it and converted to a's dtype.
array slice_update(const array& a, const array& update, const Shape& start, const Shape& stop,
                   const Shape& strides, StreamOrDevice s = {});
array slice_update(const array& a, const array& update, const Shape& start, const Shape& stop,
                   StreamOrDevice s = {});

/// Reverses the given axes, or all of them.
array flip(const array& a, const std::vector<int>& axes, StreamOrDevice s = {});
array flip(const array& a, int axis, StreamOrDevice s = {});
array flip(const array& a, StreamOrDevice s = {});

/// Cuts an axis into equal sections, or before each of `indices`.
std::vector<array> split(const array& a, int64_t sections, int axis = 0, StreamOrDevice s = {});
std::vector<array> split(const array& a, const Shape& indices, int axis = 0, StreamOrDevice s = {});
/// One array for each position on the axis, without that axis.
std::vector<array> unstack(const array& a, int axis = 0, StreamOrDevice s = {});

/// A list in braces is a Shape. Without these it could also be an array, or a number of sections.
inline array slice(const array& a, std::initializer_list<int64_t> start, const Shape& stop,
                   const Shape& strides, StreamOrDevice s = {}) {
  return slice(a, Shape(start), stop, strides, s);
}
inline array slice_update(const array& a, const array& update, std::initializer_list<int64_t> start,
                          const Shape& stop, StreamOrDevice s = {}) {
  return slice_update(a, update, Shape(start), stop, s);
}
inline std::vector<array> split(const array& a, std::initializer_list<int64_t> indices,
                                int axis = 0, StreamOrDevice s = {}) {
  return split(a, Shape(indices), axis, s);
}

}  // namespace mlx_like
