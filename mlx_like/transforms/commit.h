#pragma once

#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// The `updated` values, or the `earlier` ones if computing any of them fails. That failure is then
/// raised once, to the first reader of a result or of anything made from one. Evaluating one result
/// evaluates them all. Derivatives pass to the updated values.
///
/// A bad index or a failed host call rolls back every value. Any other failure rolls back those
/// that had not been completed before it, since the earlier ones are not kept until the end.
///
/// A value whose shape has changed cannot be rolled back, and is returned as it is.
std::vector<array> commit(const std::vector<array>& updated, const std::vector<array>& earlier);

}  // namespace mlx_like
