// The same elements in another shape or order.
#pragma once

#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

// A view changes only how elements are addressed, so it costs no kernel of its own.

/// One extent may be -1, and is then worked out from the others.
array reshape(const array& a, Shape shape, StreamOrDevice s = {});
/// Merges the axes from `start_axis` to `end_axis`, both included.
array flatten(const array& a, int start_axis, int end_axis = -1, StreamOrDevice s = {});
array flatten(const array& a, StreamOrDevice s = {});
/// Splits one axis into several, of which one may be -1.
array unflatten(const array& a, int axis, Shape shape, StreamOrDevice s = {});

/// Drops the given axes, or all axes, of extent 1.
array squeeze(const array& a, const std::vector<int>& axes, StreamOrDevice s = {});
array squeeze(const array& a, int axis, StreamOrDevice s = {});
array squeeze(const array& a, StreamOrDevice s = {});
/// Adds axes of extent 1, at these positions of the result.
array expand_dims(const array& a, const std::vector<int>& axes, StreamOrDevice s = {});
array expand_dims(const array& a, int axis, StreamOrDevice s = {});

/// Adds axes of extent 1 until there are so many.
array atleast_1d(const array& a, StreamOrDevice s = {});
array atleast_2d(const array& a, StreamOrDevice s = {});
array atleast_3d(const array& a, StreamOrDevice s = {});

/// The result's axis i is `axes[i]`. By default the axes are reversed.
array transpose(const array& a, const std::vector<int>& axes, StreamOrDevice s = {});
array transpose(const array& a, StreamOrDevice s = {});
/// Exchanges two axes.
array swapaxes(const array& a, int axis1, int axis2, StreamOrDevice s = {});
/// Moves one axis, and keeps the others in their order.
array moveaxis(const array& a, int source, int destination, StreamOrDevice s = {});

/// Repeats `a` along new leading axes and those of extent 1, by NumPy's rule.
array broadcast_to(const array& a, const Shape& shape, StreamOrDevice s = {});
/// Broadcasts each to the shape that they have in common.
std::vector<array> broadcast_arrays(const std::vector<array>& arrays, StreamOrDevice s = {});

/// The same values, stored row-major whatever `allow_col_major` says.
array contiguous(const array& a, bool allow_col_major = false, StreamOrDevice s = {});

}  // namespace mlx_like
