// The distinct elements of an array.
#pragma once

#include <optional>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// The `size` smallest distinct elements in ascending order, and then `fill_value`, by default the
/// first of them. Each NaN is distinct. After them come, if they are asked for: the first position
/// of each in the flattened `a`, the place of each element of `a` among them, and their counts.
std::vector<array> unique(const array& a, int64_t size, bool return_index = false,
                          bool return_inverse = false, bool return_counts = false,
                          const std::optional<array>& fill_value = {}, StreamOrDevice s = {});

}  // namespace mlx_like
