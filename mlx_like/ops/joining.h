// Larger arrays from smaller ones.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// Joins arrays along an axis that they have. With no axis, they are flattened first.
array concatenate(const std::vector<array>& arrays, int axis, StreamOrDevice s = {});
array concatenate(const std::vector<array>& arrays, StreamOrDevice s = {});
/// Joins arrays of one shape along a new axis, by default the first.
array stack(const std::vector<array>& arrays, int axis, StreamOrDevice s = {});
array stack(const std::vector<array>& arrays, StreamOrDevice s = {});

/// Repeats each element along an axis. With no axis, `a` is flattened first.
array repeat(const array& a, int64_t repeats, int axis, StreamOrDevice s = {});
array repeat(const array& a, int64_t repeats, StreamOrDevice s = {});
/// Repeats the whole array; `repeats` lines up with the last axes.
array tile(const array& a, const Shape& repeats, StreamOrDevice s = {});

/// Adds (before, after) elements to each axis; a single pair serves all axes. The mode is
/// "constant", "edge", "reflect" (a mirror on the edge element) or "symmetric" (just beyond it).
array pad(const array& a, const std::vector<std::pair<int64_t, int64_t>>& widths,
          const array& value = array(0), std::string_view mode = "constant", StreamOrDevice s = {});
array pad(const array& a, int64_t width, const array& value = array(0),
          std::string_view mode = "constant", StreamOrDevice s = {});

/// Moves elements towards the end, and those that fall off to the front. A single shift serves all
/// the axes. With no axis, the elements move in row-major order.
array roll(const array& a, const Shape& shifts, const std::vector<int>& axes,
           StreamOrDevice s = {});
array roll(const array& a, int64_t shift, int axis, StreamOrDevice s = {});
array roll(const array& a, int64_t shift, StreamOrDevice s = {});

}  // namespace mlx_like
