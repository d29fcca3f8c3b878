// Reading and writing at positions that are arrays, and diagonals.
#pragma once

#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

// Indices are arrays of any integer dtype, and a negative one counts from the end. One that is out
// of range touches no other memory, and throws IndexError when the result is read.

/// Indexes `axes[i]` with `indices[i]`. The indices broadcast to one shape, and the result has that
/// shape followed by the other axes of `a` in their order.
array gather(const array& a, const std::vector<array>& indices, const std::vector<int>& axes,
             StreamOrDevice s = {});

/// `a` with `updates` written where `gather` would read. They are broadcast to gather's shape and
/// converted to a's dtype. Of duplicates the last wins; the other four combine all of them.
array scatter(const array& a, const std::vector<array>& indices, const array& updates,
              const std::vector<int>& axes, StreamOrDevice s = {});
array scatter_add(const array& a, const std::vector<array>& indices, const array& updates,
                  const std::vector<int>& axes, StreamOrDevice s = {});
array scatter_prod(const array& a, const std::vector<array>& indices, const array& updates,
                   const std::vector<int>& axes, StreamOrDevice s = {});
array scatter_max(const array& a, const std::vector<array>& indices, const array& updates,
                  const std::vector<int>& axes, StreamOrDevice s = {});
array scatter_min(const array& a, const std::vector<array>& indices, const array& updates,
                  const std::vector<int>& axes, StreamOrDevice s = {});

/// Replaces the axis by the axes of `indices`. With no axis, `a` is flattened first.
array take(const array& a, const array& indices, int axis, StreamOrDevice s = {});
array take(const array& a, const array& indices, StreamOrDevice s = {});
/// A view without that axis. The index is checked at once.
array take(const array& a, int64_t index, int axis, StreamOrDevice s = {});
array take(const array& a, int64_t index, StreamOrDevice s = {});

/// `indices` has the rank of `a`, and the two broadcast on every other axis.
array take_along_axis(const array& a, const array& indices, int axis, StreamOrDevice s = {});
array put_along_axis(const array& a, const array& indices, const array& values, int axis,
                     StreamOrDevice s = {});

/// A slice of shape `slice_size` that begins at `start[i]` on `axes[i]`, and at 0 on the others.
array slice(const array& a, const array& start, const std::vector<int>& axes,
            const Shape& slice_size, StreamOrDevice s = {});
array slice_update(const array& a, const array& update, const array& start,
                   const std::vector<int>& axes, StreamOrDevice s = {});

/// Drops two axes, and appends the diagonal that is `offset` above their main one.
array diagonal(const array& a, int64_t offset = 0, int axis1 = 0, int axis2 = 1,
               StreamOrDevice s = {});
/// A matrix's diagonal k, or the square matrix that has a vector there.
array diag(const array& a, int64_t k = 0, StreamOrDevice s = {});
/// The sum of a diagonal.
array trace(const array& a, int64_t offset, int axis1, int axis2, Dtype dtype,
            StreamOrDevice s = {});
array trace(const array& a, int64_t offset, int axis1, int axis2, StreamOrDevice s = {});
array trace(const array& a, StreamOrDevice s = {});

}  // namespace mlx_like
