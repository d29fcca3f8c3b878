#pragma once

#include <optional>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// The cotangent of a slice.
struct SliceCotangent {
  NodeRef slice;
  array value;
};

/// Adds the cotangents of slices of one array to `sum`, that array's cotangent so far. Slices that
/// tile an axis, as those of a split or a loop do, are concatenated. Others are added in place, at
/// the cost of the part and not of the whole.
array add_slices(std::optional<array> sum, std::vector<SliceCotangent> parts);

}  // namespace mlx_like
