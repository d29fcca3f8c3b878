// Checks on what a user's rules return, which they pass before a transform relies on it.
#pragma once

#include <string_view>

#include "mlx_like/transforms/sweep/sweep.h"

namespace mlx_like {

/// The results of a rule for `transform`, one for each of the arrays, in their dtypes.
Tangents checked_tangents(std::string_view transform, Tangents results, const Arrays& arrays);

/// The results of a rule for vmap, with their mapped axes in front.
Arrays with_batch_in_front(const Arrays& outputs, const std::vector<int>& axes, int64_t size);

}  // namespace mlx_like
